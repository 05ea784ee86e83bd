"""Builds, tests, sanitises and times the CUDA back end, offline and within ten minutes.

    python -m benchmarks.gpu_check [--output gpu_check.json] [--scene scene.ply] [--rehearse]

It needs nvcc, a CUDA build of torch, and the packages that the project and its tests use.
FisherRF and gsplat are timed too if they can be imported. The
results file is rewritten after each step, so a run that is cut short keeps what it has. With
--rehearse it needs no GPU: the tests run under the emulator and the rest on the CPU.
"""

import argparse
import datetime
import json
import os
import shutil
import signal
import subprocess
import sys
import sysconfig
import tempfile
import time
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
TOTAL_SECONDS = 570
SANITIZER_TOOLS = ("memcheck", "racecheck", "synccheck", "initcheck")


class Report:
    def __init__(self, path: Path, rehearsal: bool) -> None:
        self.path = path
        self.deadline = time.monotonic() + TOTAL_SECONDS
        self.steps: dict[str, dict[str, Any]] = {}
        self.content = {
            "date": str(datetime.date.today()),
            "rehearsal": rehearsal,
            "steps": self.steps,
        }

    def record(self, name: str, status: str, **details: Any) -> None:
        self.steps[name] = {"status": status, **details}
        self.save()
        print(f"{name}: {status}", flush=True)

    def save(self) -> None:
        self.path.write_text(json.dumps(self.content, indent=1) + "\n")

    def run(self, name: str, command: list[Any], limit: float, **variables: str) -> bool:
        start = time.monotonic()
        if (limit := min(limit, self.deadline - start)) < 5:
            self.record(name, "out of time")
            return False
        search = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
        imports = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
        environment = {**os.environ, "PATH": search, "PYTHONPATH": imports, **variables}
        with tempfile.TemporaryFile("w+", errors="replace") as log:
            process = subprocess.Popen(
                command, cwd=ROOT, env=environment, stdout=log, stderr=log, start_new_session=True
            )
            try:
                status = "passed" if process.wait(limit) == 0 else "failed"
            except subprocess.TimeoutExpired:
                status = "out of time"
            finally:
                if process.poll() is None:  # with whatever it started
                    os.killpg(process.pid, signal.SIGKILL)
                    process.wait()
            log.seek(0)
            lines = log.read().replace(f"{ROOT}/", "").splitlines()
        tail = lines[-12:] if status == "passed" else lines[-80:]
        self.record(name, status, seconds=round(time.monotonic() - start, 1), output=tail)
        if status != "passed":
            print("\n".join(tail), flush=True)
        return status == "passed"


def benchmark(report: Report, name: str, options: list[Any], limit: float) -> None:
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "poptimal_cuda", "bench", "--output", f"{folder}/out"]
        if report.run(name, [*command, *options], limit):
            report.steps[name]["output"] = json.loads(Path(folder, "out.json").read_text())
            report.save()


def sanitize(report: Report, device: str) -> None:
    workload = [sys.executable, "-m", "benchmarks.every_kernel", device]
    if not report.run("every kernel", workload, 40) or device == "cpu":
        return
    home = os.environ.get("CUDA_HOME", "/usr/local/cuda")
    program = shutil.which("compute-sanitizer") or shutil.which(f"{home}/bin/compute-sanitizer")
    for tool in SANITIZER_TOOLS:
        if not program:
            report.record(tool, "not run: compute-sanitizer is not installed")
            continue
        # initcheck has to see what torch's kernels write. The other tools need only ours.
        only_ours = [] if tool == "initcheck" else ["--kernel-name", "kns=poptimal"]
        command = [
            program,
            "--tool",
            tool,
            "--error-exitcode",
            "1",
            "--print-limit",
            "10",
            *only_ours,
        ]
        # Torch's cache would hide a tensor's bounds inside a larger block.
        report.run(tool, [*command, *workload], 70, PYTORCH_NO_CUDA_MEMORY_CACHING="1")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--output", type=Path, default=Path("gpu_check.json"))
    parser.add_argument("--scene", type=Path, help="a ply to time")
    parser.add_argument("--rehearse", action="store_true", help="run without a GPU")
    arguments = parser.parse_args()
    report, python = Report(arguments.output, arguments.rehearse), sys.executable
    device, marker = ("cpu", "emulated") if arguments.rehearse else ("cuda", "gpu")

    ready = arguments.rehearse or report.run(
        "GPU", [python, "-c", "import torch; print(torch.cuda.get_device_name())"], 60
    )
    build = [python, "setup.py", "--quiet", "build_ext", "--inplace"]
    if ready and report.run("build", build, 240):
        report.run("doctor", [python, "-m", "poptimal_cuda", "doctor"], 40)
        report.run(
            "tests", [python, "-m", "pytest", "-q", "--tb=short", "--maxfail=8", "-m", marker], 170
        )
        options = ["--device", device, "--repeats", "3", *["--views", "1"] * arguments.rehearse]
        scene = [arguments.scene.resolve()] if arguments.scene else []
        benchmark(report, "bench", [*scene, *options], 100)
        sanitize(report, device)
        benchmark(
            report,
            "bench of a room",
            [
                "--generate",
                "room",
                "--gaussians",
                "1000000" if device == "cuda" else "1000",
                *options,
            ],
            100,
        )
        features = [python, "-m", "benchmarks.features", "--device", device, "--repeats", "1"]
        report.run(
            "features", [*features, "structures", "fused", "variance", "greedy", "selector"], 90
        )
        # The map's peer and meshes may be missing on an offline machine, so it is a step apart.
        speed = [python, "-m", "benchmarks.aria.speed", "--device", device, "--repeats", "1"]
        report.run("aria", [*speed, "support", "lifting", "pooling"], 90)
        if "POPTIMAL_DATA" in os.environ:
            report.run("aria's map", [*speed, "mapping"], 60)
    print(f"Wrote {arguments.output}")
    return int(any(step["status"] != "passed" for step in report.steps.values()))


if __name__ == "__main__":
    sys.exit(main())
