"""`poptimal explore`: a simulated robot maps a generated flat."""

import math
import sys
from argparse import Namespace

from tqdm import tqdm

from ..explorer import Drone, Explorer, GroundRobot, Simulation
from ..explorer.animation import Animation
from ..io.ply import save_gaussians
from ..util.checks import as_integer
from ..util.files import check_outputs

_NOISE = 0.005  # of each depth
_WORTH = 1.0  # the default goes twice as far, for corners that a picture from above hardly shows


def explore(arguments: Namespace) -> int:
    if (gif := arguments.output).suffix.lower() != ".gif":
        raise ValueError(f"--output must end in .gif, got {gif}")
    check_outputs([gif, ply := gif.with_suffix(".ply")], [])
    most = as_integer("--frames", arguments.frames, 1, 1e6)
    robot = Drone() if arguments.robot == "drone" else GroundRobot(camera_height=0.5)
    flat = Simulation(seed=as_integer("--seed", arguments.seed, 0, 2**32), noise=_NOISE)
    explorer = Explorer(flat.K, robot, worth=_WORTH)
    animation = Animation(flat.blocks[0].reshape(2, 3))
    pose, metres = flat.start(robot), 0.0
    for count in tqdm(iter(range(1, most + 1)), unit=" frames", disable=not sys.stderr.isatty()):
        rgb, depth = flat.capture(pose)
        plan = explorer.step(rgb, depth, pose)
        animation.add(explorer, rgb, pose, plan, metres, is_last=plan.done or count == most)
        if plan.done or count == most:
            break
        if len(plan.path):
            metres += math.dist(pose[:3, 3], (pose := plan.path[0])[:3, 3])
    save_gaussians(gaussians := explorer.gaussians, ply)
    animation.save(gif)
    ending = plan.reason if plan.done else "it was stopped by --frames"
    print(f"{len(gaussians):,} Gaussians from {count:,} frames and {metres:.0f} m: {ending}")
    print(f"Wrote {gif} and {ply}")
    return 0
