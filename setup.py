"""Finds a CUDA compiler, if there is one, and builds the extension with CMake and Ninja."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

ROOT = Path(__file__).resolve().parent
NVIDIA_WHEELS = "cuda-toolkit[nvcc,cccl,cudart,crt,nvvm]==13.0.*"
WHEELS_DRIVER, WHEELS_ARCHITECTURE = 580, 75  # the oldest that those wheels support
# Code for X.0 runs on every X.y, so these cover Turing to Blackwell.
COMMON_ARCHITECTURES = (75, 80, 90, 100, 120)


def ask_gpus(field: str) -> list[str]:
    """One answer for each GPU, and none without a working driver."""
    if not shutil.which("nvidia-smi"):
        return []
    command = ["nvidia-smi", f"--query-gpu={field}", "--format=csv,noheader"]
    answer = subprocess.run(command, capture_output=True, text=True, check=False)
    return re.findall(r"^\d[\d.]*", answer.stdout, re.MULTILINE) if answer.returncode == 0 else []


def gpu_architectures() -> set[int]:
    return {int(version.replace(".", "")) for version in ask_gpus("compute_cap")}


def cuda_is_off() -> bool:
    return os.environ.get("POPTIMAL_CUDA_ARCHITECTURES") == "none"


def system_nvcc() -> str | None:
    if chosen := os.environ.get("CUDACXX"):
        if not (found := shutil.which(chosen)):
            sys.exit(f"CUDACXX is {chosen}, which is not a program")
        return found
    home = os.environ.get("CUDA_HOME", "/usr/local/cuda")
    return shutil.which("nvcc") or shutil.which(f"{home}/bin/nvcc")


def wants_nvidia_wheels() -> bool:
    if cuda_is_off() or system_nvcc():
        return False
    drivers = [int(version.split(".")[0]) for version in ask_gpus("driver_version")]
    return (
        max(drivers, default=0) >= WHEELS_DRIVER
        and min(gpu_architectures(), default=0) >= WHEELS_ARCHITECTURE
    )


def architectures(nvcc: str) -> str:
    """Machine code for each architecture, and PTX for the newest, which later GPUs compile."""
    listed = subprocess.check_output([nvcc, "--list-gpu-code"], text=True)
    known = {int(number) for number in re.findall(r"sm_(\d+)", listed)}
    if chosen := os.environ.get("POPTIMAL_CUDA_ARCHITECTURES"):
        wanted = {int(number.replace(".", "")) for number in re.findall(r"[\d.]+", chosen)}
        if not wanted or wanted - known:
            sys.exit(f"POPTIMAL_CUDA_ARCHITECTURES is {chosen}, but {nvcc} has {sorted(known)}")
    else:
        present = {min(number, max(known)) for number in gpu_architectures()}
        wanted = present & known or set(COMMON_ARCHITECTURES) & known
    *older, newest = sorted(wanted)
    return ";".join([*(f"{number}-real" for number in older), str(newest)])


def cuda_options() -> list[str]:
    nvcc, flags = None if cuda_is_off() else system_nvcc(), []
    if wants_nvidia_wheels():
        for root in (Path(folder, "nvidia", "cu13") for folder in sys.path):
            if (root / "bin" / "nvcc").exists():
                nvcc, flags = str(root / "bin" / "nvcc"), [f"-DCMAKE_CUDA_FLAGS=-L{root}/lib"]
                break
    if not nvcc:
        return []
    return [
        f"-DCMAKE_CUDA_COMPILER={nvcc}",
        f"-DCMAKE_CUDA_ARCHITECTURES={architectures(nvcc)}",
        *flags,
    ]


class CMakeBuild(build_ext):
    def build_extension(self, extension: Extension) -> None:
        import pybind11

        # Not build_temp, which is new for each editable install and would compile everything again.
        folder = ROOT / "build" / f"native-{sys.implementation.cache_tag}"
        # A cache would remember a compiler, and tools in an isolated environment that is gone.
        (folder / "CMakeCache.txt").unlink(missing_ok=True)
        options = [
            "-DCMAKE_BUILD_TYPE=Release",
            f"-DPython_EXECUTABLE={sys.executable}",
            f"-Dpybind11_DIR={pybind11.get_cmake_dir()}",
            *cuda_options(),
        ]
        subprocess.run(["cmake", "-GNinja", "-S", ROOT, "-B", folder, *options], check=True)
        subprocess.run(["cmake", "--build", folder], check=True)
        target = Path(self.get_ext_fullpath(extension.name))
        # Python started in a checkout imports the checkout, so that gets the module as well.
        for place in (target.parent, ROOT / "poptimal_cuda"):
            place.mkdir(parents=True, exist_ok=True)
            # Replaced in one step, as another process may have it mapped or be importing it.
            os.replace(
                shutil.copy(folder / target.name, place / "_native.part"), place / target.name
            )


if __name__ == "__main__":
    setup(
        ext_modules=[Extension("poptimal_cuda._native", sources=[])],
        cmdclass={"build_ext": CMakeBuild},
        setup_requires=[NVIDIA_WHEELS] if wants_nvidia_wheels() else [],
    )
