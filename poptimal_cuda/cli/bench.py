"""`poptimal bench`: times a scene, stage by stage and beside its peers."""

import json
import sys
from argparse import Namespace
from pathlib import Path

import torch

from ..bench import results, scenes, showing
from ..scene.cameras import Cameras
from ..scene.gaussians import Gaussians
from ..util.files import check_outputs, replacing
from ..util.text import printable
from .inputs import Inputs, at_resolution
from .running import choose_device, describe_device

_SIZE = (800, 800)


def bench(arguments: Namespace) -> int:
    device = choose_device(arguments.device)
    if arguments.threads:
        torch.set_num_threads(arguments.threads)
    files = [Path(f"{arguments.output}{suffix}") for suffix in (".json", ".png")]
    check_outputs(files, [arguments.model, arguments.cameras])
    name, gaussians, cameras = _job(
        arguments, arguments.views or (100 if device.type == "cuda" else 16), files
    )
    gaussians, cameras = gaussians.to(device), at_resolution(cameras, arguments.resolution)

    def say(what: str) -> None:
        if sys.stderr.isatty():
            print(f"Timing {what} ...", file=sys.stderr)

    making = {key: getattr(arguments, key) for key in ("structure", "parameters", "max_memory")}
    sizes = {f"{width} x {height}" for width, height in cameras.sizes.tolist()}
    job = {
        "scene": printable(name),
        "gaussians": len(gaussians),
        "sh_degree": gaussians.sh_degree,
        "views": len(cameras),
        "size": sizes.pop() if len(sizes) == 1 else "mixed sizes",
        "criterion": str(arguments.criterion),
    }
    say("our kernels")
    record = {
        "version": results.VERSION,
        "job": job | making,
        "machine": results.describe_machine(device) | {"device": describe_device(device)},
        **results.measure(gaussians, cameras, making, arguments.criterion, arguments.repeats),
        "peers": []
        if arguments.no_peers
        else results.race(gaussians, cameras, arguments.repeats, say),
    }
    text = json.dumps(record, indent=2)
    with replacing(files[0]) as temporary:
        temporary.write_text(text + "\n")
    with replacing(files[1]) as temporary:
        showing.plot(record, temporary)
    if not arguments.json:
        text = f"{showing.heading(record)}\n{showing.as_text(record)}"
        text += f"\n\nWrote {files[0]} and {files[1]}"
    print(text)
    return 0


def _job(arguments: Namespace, views: int, files: list[Path]) -> tuple[str, Gaussians, Cameras]:
    size = arguments.size or _SIZE
    if arguments.model is None:
        count = arguments.gaussians or 100_000
        degree = 3 if arguments.sh_degree is None else arguments.sh_degree
        kind = arguments.generate or "object"
        return f"generated {kind}", *scenes.generate(kind, count, degree, views, size)
    if arguments.generate or arguments.gaussians or arguments.sh_degree is not None:
        raise ValueError("--generate, --gaussians and --sh-degree make a scene: give no MODEL")
    inputs = Inputs(arguments)
    check_outputs(files, inputs.files)
    if not len(inputs.gaussians):
        raise ValueError(f"{arguments.model} has no Gaussians to time")
    cameras = inputs.cameras[:: max(1, len(inputs.cameras) // views)][:views]
    return (
        inputs.model.name,
        inputs.gaussians,
        cameras or scenes.around(inputs.gaussians, views, size),
    )
