// Draws the scene's points and its cameras on a 2D canvas, so that it needs no WebGL.
"use strict";

const scene = JSON.parse(document.getElementById("scene").textContent);
const bytes = (text) => Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0));
const points = new Float32Array(bytes(scene.points).buffer);
const colors = bytes(scene.colors), isUnseen = bytes(scene.isUnseen);
const tiles = new Float32Array(bytes(scene.tiles).buffer);
const canvas = document.getElementById("view");
const context = canvas.getContext("2d");
const tip = document.getElementById("tip");
const showsUnseen = document.getElementById("unseen");

const INK = "#23272f", PICK = "#d63031", LOW = [190, 212, 232], HIGH = [8, 70, 170], NEW = [155, 81, 224];
const DISTANCE = 4; // of the viewer from the origin; most cameras are within 1
const gains = scene.candidates.map((camera) => camera.gain);
const least = Math.min(...gains), span = Math.max(...gains) - least || 1;
const first = scene.candidates.find((camera) => camera.pick === 1);
const pose = { turn: Math.atan2(first.eye[1], first.eye[0]) + 0.9, tilt: scene.isPlace ? 1.1 : 0.45, zoom: scene.isPlace ? 0.85 : 1 };
let marks = []; // where each camera is on the screen, farthest first

// Gives a function from a point to its x and y in pixels, and its depth.
function projector() {
  const c = Math.cos(pose.turn), s = Math.sin(pose.turn);
  const level = Math.cos(pose.tilt), rise = Math.sin(pose.tilt);
  const focal = 0.41 * DISTANCE * pose.zoom * Math.min(canvas.width, canvas.height);
  const middleX = canvas.width / 2, middleY = canvas.height / 2;
  return (x, y, z) => {
    const toward = c * x + s * y, depth = DISTANCE - level * toward - rise * z;
    const scale = focal / depth;
    return [middleX + scale * (c * y - s * x), middleY - scale * (level * z - rise * toward), depth];
  };
}

function drawPoints(project, ratio) {
  const { width, height } = canvas;
  const image = context.createImageData(width, height);
  const depths = new Float32Array(width * height).fill(Infinity);
  const side = Math.round(ratio * Math.min(5, 2 * Math.sqrt(pose.zoom)) * (points.length < (scene.isPlace ? 60000 : 9000) ? 2 : 1));
  for (let i = 0; i < points.length; i += 3) {
    const [x, y, depth] = project(points[i], points[i + 1], points[i + 2]);
    // What lies nearer than the cameras is background, and would hide them.
    if (!(depth > DISTANCE - 1.5 && x >= 0 && y >= 0 && x + side < width && y + side < height)) continue;
    const isNew = showsUnseen.checked && isUnseen[i / 3];
    for (let row = Math.floor(y); row < Math.floor(y) + side; row++) {
      for (let at = row * width + Math.floor(x), end = at + side; at < end; at++) {
        if (depth >= depths[at]) continue;
        depths[at] = depth;
        for (let c = 0; c < 3; c++) image.data[4 * at + c] = isNew ? NEW[c] : colors[i + c];
        image.data[4 * at + 3] = 255;
      }
    }
  }
  context.putImageData(image, 0, 0);
}

// Ground that nobody has seen goes under the points, as one shape, so that no seams show.
function drawTiles(project) {
  const half = scene.tileSide / 2;
  context.beginPath();
  for (let i = 0; i < tiles.length; i += 3) {
    const corners = [[-1, -1], [1, -1], [1, 1], [-1, 1]].map(([x, y]) =>
      project(tiles[i] + half * x, tiles[i + 1] + half * y, tiles[i + 2]));
    if (corners.some((corner) => corner[2] < 0.3)) continue;
    corners.forEach(([x, y], k) => (k ? context.lineTo(x, y) : context.moveTo(x, y)));
  }
  context.globalCompositeOperation = "destination-over";
  context.fillStyle = "rgba(" + NEW + ", 0.35)";
  context.fill();
  context.globalCompositeOperation = "source-over";
}

function colorOf(camera) {
  if (camera.pick) return PICK;
  if (camera.gain === undefined) return INK;
  const share = (camera.gain - least) / span;
  return "rgb(" + LOW.map((low, c) => Math.round(low + share * (HIGH[c] - low))) + ")";
}

function drawCamera({ camera, at }, project, ratio) {
  const length = camera.pick ? 0.2 : 0.05;
  const corners = camera.rays.map((ray) => project(...camera.eye.map((x, i) => x + length * ray[i])));
  context.strokeStyle = context.fillStyle = colorOf(camera);
  context.lineWidth = ratio * (camera.pick ? 2 : 0.7);
  context.beginPath();
  corners.forEach((corner, i) => {
    context.moveTo(at[0], at[1]);
    context.lineTo(corner[0], corner[1]);
    context.lineTo(corners[(i + 1) % 4][0], corners[(i + 1) % 4][1]);
  });
  context.stroke();
  context.beginPath();
  context.arc(at[0], at[1], ratio * (camera.pick ? 11 : camera.gain === undefined ? 2.5 : 4), 0, 7);
  context.fill();
  if (!camera.pick) return;
  context.fillStyle = "white";
  context.font = "bold " + 13 * ratio + "px system-ui, sans-serif";
  context.textAlign = "center";
  context.textBaseline = "middle";
  context.fillText(camera.pick, at[0], at[1] + ratio);
}

function draw() {
  const ratio = Math.min(window.devicePixelRatio, 2);
  canvas.width = Math.max(1, canvas.clientWidth * ratio);
  canvas.height = Math.max(1, canvas.clientHeight * ratio);
  const project = projector();
  drawPoints(project, ratio);
  if (showsUnseen.checked) drawTiles(project);
  marks = [...scene.seen, ...scene.candidates]
    .map((camera) => ({ camera, at: project(...camera.eye) }))
    .filter((mark) => mark.at[2] > 0.3)
    .sort((a, b) => Boolean(a.camera.pick) - Boolean(b.camera.pick) || b.at[2] - a.at[2]);
  marks.forEach((mark) => drawCamera(mark, project, ratio));
}

let waiting = false;
function move(turn, tilt, zoom) {
  pose.turn += turn;
  pose.tilt = Math.max(-1.55, Math.min(1.55, pose.tilt + tilt));
  pose.zoom = Math.max(0.2, Math.min(20, pose.zoom * zoom));
  if (waiting) return;
  waiting = true;
  requestAnimationFrame(() => {
    waiting = false;
    draw();
  });
}

function describe(event) {
  const ratio = canvas.width / canvas.clientWidth;
  const gap = (mark) => Math.hypot(mark.at[0] / ratio - event.offsetX, mark.at[1] / ratio - event.offsetY);
  const camera = marks.findLast((mark) => gap(mark) < (mark.camera.pick ? 12 : 7))?.camera;
  tip.hidden = !camera;
  if (!camera) return;
  const gain = camera.gain === undefined ? "seen" : "gain " + Number(camera.gain.toPrecision(4)).toLocaleString("en");
  tip.textContent = camera.name + ": " + gain + (camera.pick ? " by itself, pick " + camera.pick : "");
}

let held = null;
canvas.addEventListener("pointerdown", (event) => {
  held = event;
  canvas.setPointerCapture(event.pointerId);
  describe(event);
});
canvas.addEventListener("lostpointercapture", () => (held = null));
canvas.addEventListener("pointermove", (event) => {
  if (!held) return describe(event);
  move((held.clientX - event.clientX) / 150, (event.clientY - held.clientY) / 150, 1);
  held = event;
});
canvas.addEventListener("wheel", (event) => {
  event.preventDefault();
  move(0, 0, event.deltaY < 0 ? 1.12 : 1 / 1.12);
}, { passive: false });
canvas.addEventListener("keydown", (event) => {
  const step = {
    ArrowLeft: [0.15, 0, 1], ArrowRight: [-0.15, 0, 1], ArrowUp: [0, -0.15, 1], ArrowDown: [0, 0.15, 1],
    "+": [0, 0, 1.2], "-": [0, 0, 1 / 1.2],
  }[event.key];
  if (!step) return;
  event.preventDefault();
  move(...step);
});
showsUnseen.addEventListener("change", draw);
window.addEventListener("resize", draw);
draw();
