"""`poptimal doctor`: what was built, which back end will run, and how to mend it."""

import platform
import shutil
from argparse import Namespace
from pathlib import Path

from .. import __version__

_HARDWARE_ADVICE = (
    "torch can use it from a CUDA build only (https://pytorch.org/get-started/locally), with a "
    "driver at least as new as that build's CUDA, and if CUDA_VISIBLE_DEVICES does not hide it"
)


def doctor(arguments: Namespace) -> int:
    """The status is 1 if something needs mending."""
    _show("poptimal", f"{__version__}, in {Path(__file__).parents[1]}")
    _show("Python", f"{platform.python_version()} on {platform.system()} {platform.machine()}")
    try:
        problems = _examine()
    except ImportError as error:
        problems = [str(error)]
    print("", *[f"To fix: {problem}." for problem in problems] or ["All is well."], sep="\n")
    return 1 if problems else 0


def _show(label: str, text: str) -> None:
    print(f"{label:<14}{text}")


def _examine() -> list[str]:
    import torch

    from ..engine import backend
    from .running import describe_device

    kind = f"CUDA {torch.version.cuda}" if torch.version.cuda else "CPU only"
    _show("torch", f"{torch.__version__}, {kind}")
    _show(
        "CPU kernels",
        ", ".join(backend.CPU_BACKENDS) + ("" if backend.THREADED else ", without threads"),
    )
    _show("CUDA kernels", _describe_build(backend.CUDA_BUILD))
    gpus = [torch.device("cuda", index) for index in range(torch.cuda.device_count())]
    problems = []
    if not backend.THREADED:
        problems.append("the compiler had no OpenMP, so one thread runs: install it and rebuild")
    if not gpus and shutil.which("nvidia-smi"):
        problems.append(f"there is an NVIDIA driver but torch sees no GPU: {_HARDWARE_ADVICE}")
    if gpus and not backend.CUDA_BUILD:
        problems.append(f"there is a GPU but the CUDA kernels were not built: {backend.REBUILD}")

    usable = [*(gpus if backend.CUDA_BUILD else []), torch.device("cpu")]
    for device in usable:
        failure = _try_kernels(str(device))
        _show("Self-test", f"{'FAILED' if failure else 'passed'} on {device}")
        if failure and device.type == "cuda":
            major, minor = torch.cuda.get_device_capability(device)
            problems.append(
                f"{device}: {failure}. Rebuild for sm_{major}{minor} on this machine, with an nvcc "
                f"no newer than the driver's CUDA: {backend.REBUILD}"
            )
        elif failure:
            return [*problems, failure]
    _show("Will run on", describe_device(usable[0]))
    return problems


def _describe_build(build: str) -> str:
    if not build:
        return "not built"
    version, *targets = build.split()
    return f"nvcc {version}, for " + ", ".join(f"sm_{name.split('-')[0]}" for name in targets)


def _try_kernels(device: str) -> str | None:
    """Checks the score of a small scene against its stored Hessian. Returns what went wrong."""
    from ..raster.accumulation import hessian
    from ..scene.cameras import Cameras
    from ..scene.synthetic import knot
    from ..views.scoring import score_views

    try:
        gaussians, camera = knot(2000).to(device), Cameras.orbit(1, 4, width=64, height=48)
        gain = score_views(
            gaussians, camera, hessian(gaussians, camera[:0]), regularization=1
        ).item()
        expected = hessian(gaussians.to("cpu"), camera).diagonal().double().log1p().sum().item() / 2
    except (RuntimeError, ValueError) as error:
        return str(error).splitlines()[0]
    return None if abs(gain - expected) < 1e-3 * expected else f"it gave {gain}, not {expected}"
