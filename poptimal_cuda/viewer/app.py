"""The page's controls, and the one thread that answers them."""

import contextlib
import io
import queue
import time
from collections.abc import Callable
from functools import partial
from html import escape
from typing import Any

import numpy as np
import viser
from torch import Tensor

from ..errors import USUAL_RANGE
from ..report import wording
from ..scene.cameras import Cameras
from ..scene.gaussians import Gaussians
from ..util.colors import RAMP, heat
from .props import DEPTH, Stage, vertical_fov
from .session import Session

_PICK, _ADDED, _SEEN = (214, 48, 49), (39, 174, 96), (70, 130, 220)
_FLIGHT, _FLIGHT_STEPS = 0.5, 15  # seconds, and poses on the way
_UP = (0.0, 0.0, 1.0)


def _paragraphs(*lines: str) -> str:
    """Names come from files, so all text is escaped."""
    style = "margin: 0 12px 6px; font-size: 13px; line-height: 1.35; overflow-wrap: anywhere"
    return "".join(f'<p style="{style}">{escape(line)}</p>' for line in lines if line)


_COLOR_BAR = (
    '<div style="margin: 0 12px 2px; height: 10px; background: linear-gradient(to right, '
    + ", ".join(f"rgb({r}, {g}, {b})" for r, g, b in RAMP)
    + ')"></div>'
    + _paragraphs(f"Expected error, from {USUAL_RANGE[0]:.0%} to {USUAL_RANGE[1]:.0%} of white.")
)


class Viewer:
    """viser calls back from its own threads. Those only queue work, which `step` does."""

    def __init__(self, host: str, port: int, title: str) -> None:
        with contextlib.redirect_stdout(io.StringIO()):  # its banner
            self._server = server = viser.ViserServer(host, port, label=title, verbose=False)
        # Sharing would publish the scene through viser's own host.
        server.gui.configure_theme(control_width="large", show_logo=False, show_share_button=False)
        self.port = server.get_port()
        self._tasks: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._moved: viser.ClientHandle | None = None  # whose view has not been scored yet
        self._status = server.gui.add_html(_paragraphs("Loading."))
        self._listed: list[Any] = []  # what shows the present views

    def show_scene(
        self, gaussians: Gaussians, seen: Cameras, first: Cameras, up: Tensor, depth: float
    ) -> None:
        """A browser starts from the camera `first`."""
        server, start = self._server, self._server.initial_camera
        self._stage = stage = Stage(server.scene, first.centers[0], up, depth)
        start.position, start.look_at = self._pose_of(first)
        start.up, start.fov = _UP, vertical_fov(first)
        stage.add_splats(gaussians)
        self._say("Picking views.")
        if len(seen):
            lines = stage.add_cameras("/seen", seen, _SEEN)
            box = server.gui.add_checkbox("Seen cameras", True)
            box.on_update(lambda _: setattr(lines, "visible", box.value))

    def start(self, session: Session, on_change: Callable[[], None]) -> None:
        """`on_change` is called whenever the session has new views."""
        self._session, self._on_change, gui = session, on_change, self._server.gui
        self._colors = gui.add_button_group("Show", ("color", "error"))
        self._colors.on_click(lambda _: self._tasks.put(self._paint))
        self._legend = gui.add_html("")
        self._gain = gui.add_html("")
        self._adding = gui.add_button("Add this view and pick again", disabled=True)
        self._adding.on_click(self._ask_to_add)
        self._advice = gui.add_html("")
        self._server.on_client_connect(self._follow)
        self._pick()
        self._adding.disabled = False

    def step(self, timeout: float) -> None:
        """Does the next task, if one comes within `timeout` seconds."""
        try:
            task = self._tasks.get(timeout=timeout)
        except queue.Empty:
            return
        try:
            task()
        except (ValueError, OSError) as error:  # the views that were added must not be lost to it
            self._say(str(error))

    def close(self) -> None:
        with contextlib.redirect_stdout(io.StringIO()):
            self._server.stop()

    def _say(self, text: str) -> None:
        self._status.content = _paragraphs(text)

    def _pose_of(self, camera: Cameras) -> tuple[np.ndarray, np.ndarray]:
        """Its position, and the point that it looks at."""
        placed = self._stage.place(camera)
        eye = placed.centers[0].numpy()
        return eye, eye + DEPTH * placed.viewmats[0, 2, :3].numpy()

    def _camera_of(self, client: viser.ClientHandle) -> Cameras:
        lens = self._session.subject.candidates[0]
        return self._stage.camera_at(client.camera.wxyz, client.camera.position, lens)

    def _follow(self, client: viser.ClientHandle) -> None:
        def note(_: object = None) -> None:
            is_queued, self._moved = self._moved is not None, client
            if not is_queued:
                self._tasks.put(self._score)

        client.camera.on_update(note)
        note()

    def _score(self) -> None:
        """Only the latest pose: those on the way there are out of date."""
        client, self._moved = self._moved, None
        if client is None:
            return
        session = self._session
        gain, new = session.gain(self._camera_of(client))
        text = f"This view has a gain of {gain:.3g}"
        if len(session.gains) > session.added:
            text += f", which is {gain / session.gains[session.added]:.0%} of the next pick's"
        self._gain.content = _paragraphs(f"{text}.", f"{new:.0%} of it is new space." * (new > 0))

    def _ask_to_add(self, event: viser.GuiEvent[viser.GuiButtonHandle]) -> None:
        if event.client is not None and not self._adding.disabled:
            self._adding.disabled = True  # a second click would add it twice
            self._tasks.put(partial(self._add, self._camera_of(event.client)))

    def _add(self, camera: Cameras) -> None:
        try:
            self._say("Picking views.")
            self._session.add(camera)
            self._on_change()
            self._pick()
        finally:
            self._adding.disabled = False

    def _pick(self) -> None:
        session, gui = self._session, self._server.gui
        session.pick(lambda *_: self._score())  # picks take seconds, and a move need not wait
        self._on_change()
        findings = session.findings
        while self._listed:
            self._listed.pop().remove()
        for place, (camera, gain) in enumerate(zip(findings.views, session.gains, strict=True)):
            color = _ADDED if place < session.added else _PICK
            frustum = self._stage.add_view(place + 1, camera, color)
            button = gui.add_button(f"Fly to view {place + 1}", color=color)
            fly = partial(self._fly, self._pose_of(camera), vertical_fov(camera))
            frustum.on_click(fly)
            button.on_click(fly)
            lines = f"{camera.names[0]}, gain {gain:.3g}", wording.way_to(findings, place)
            self._listed += [frustum, button, gui.add_html(_paragraphs(*lines))]
        self._listed.append(gui.add_html(_paragraphs(wording.units_of_ways(findings))))
        for client in self._server.get_clients().values():  # beside the new next pick
            self._moved = client
            self._score()
        if findings.advice:
            self._advice.content = _paragraphs(*wording.outlook(findings), wording.trust(findings))
        self._say("")

    def _fly(self, goal: tuple[np.ndarray, np.ndarray], fov: float, event: Any) -> None:
        """It needs no kernels, so it runs in viser's thread even while picks are being made."""
        if event.client is None:
            return
        camera = event.client.camera
        start, end = np.stack([camera.position, camera.look_at]), np.stack(goal)
        camera.fov = fov
        for step in range(1, _FLIGHT_STEPS + 1):
            share = (1 - np.cos(np.pi * step / _FLIGHT_STEPS)) / 2
            with event.client.atomic():
                camera.position, camera.look_at = start + share * (end - start)
                camera.up_direction = _UP
            time.sleep(_FLIGHT / _FLIGHT_STEPS)

    def _paint(self) -> None:
        subject, is_error = self._session.subject, self._colors.value == "error"
        self._say("Predicting errors." * is_error)
        self._stage.paint(heat(subject.gaussian_errors, USUAL_RANGE) if is_error else None)
        caveat = _paragraphs(wording.SHAPE_ONLY * (not len(subject.seen)))
        self._legend.content = (_COLOR_BAR + caveat) * is_error
        self._say("")
