"""Builds, checks and times the CUDA back end, offline and within ten minutes.

    python -m benchmarks.gpu_check [--output gpu_check.json] [--scene scene.ply] [--rehearse]

It needs nvcc, a CUDA build of torch, pytest and the build tools. FisherRF and gsplat are timed too
if they can be imported. The steps run in order of value, and the results file is rewritten after
each, so a run that is cut short keeps what it has. --rehearse needs no GPU: it runs small jobs on
the tests' fake one, with the packages hidden that a bare GPU machine lacks.
"""

import argparse
import datetime
import os
import shutil
import sys
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

from .runner import Runner, Step

ROOT = Path(__file__).resolve().parents[1]
DEADLINE = 570  # seconds, which the steps' shares add up to
REAL_SCENE = "splats/playbot_125k.sog"  # in POPTIMAL_DATA
SANITIZER_TOOLS = ("memcheck", "racecheck", "synccheck", "initcheck")
HIDDEN_IN_A_REHEARSAL = (
    *("zstandard", "trimesh", "embreex", "playwright"),
    *("octomap", "pytorch_msssim", "projectaria_tools", "gsplat"),
)
# By the label of our side in `poptimal bench`: the peer, the comparison, and its target.
TARGETS = {
    "HRegSelector": ("FisherRF", "scoring, against FisherRF's loop", 30),
    "that loop on our rasteriser": ("FisherRF", "its loop, with only the rasteriser swapped", 5),
    "the diagonal": ("gsplat", "the diagonal, against gsplat's forward and backward", 2),
    "D on full blocks": ("FisherRF", "full blocks, against FisherRF's diagonal", 10),
}


def plan(scene: Path | None, scratch: Path, is_rehearsal: bool) -> list[Step]:
    def choose(real: str, rehearsed: str) -> list[str]:
        return (rehearsed if is_rehearsal else real).split()

    module = [sys.executable, "-m", *choose("", "tests.fake_gpu")]
    given = ["--scene", str(scene)] if scene else []
    job = [*given, *choose("", "--views 4 --size 32")]
    once = ["--device", "cuda", "--repeats", "1"]

    def bench(name: str, share: float, *options: str) -> Step:
        command = [*module, "poptimal_cuda", "bench", "--device", "cuda", *options]
        command += [*choose("--repeats 3", "--repeats 1 --views 2 --size 32x32"), "--output"]
        return Step(name, share, [[*command, str(scratch / name)]], scratch / f"{name}.json")

    def script(name: str, share: float, *words: str) -> Step:
        return Step(name, share, [[*module, *words]])

    model = [str(scene)] if scene else []
    has_gpu = choose("-c __import__('torch').cuda.get_device_name()", "--version")
    tests = ["pytest", "-q", "--tb=short", "--continue-on-collection-errors", "-m", "gpu"]
    room = ["--generate", "room", "--gaussians", *choose("1000000", "1000")]
    features = [*choose("structures fused variance greedy selector", "fused --size 32"), *once]
    aria = [*choose("support lifting pooling", "pooling --scale 0.01"), *once]
    return [
        Step("GPU", 20, [[sys.executable, *has_gpu]], is_vital=True),
        Step("build", 150, [[sys.executable, "setup.py", "-q", "build_ext", "-i"]], is_vital=True),
        script("doctor", 15, "poptimal_cuda", "doctor"),
        script("agreement", 40, "benchmarks.agreement", *job),
        # The peers are a step apart, as one that compiles on first use could take all of its time.
        bench("bench", 35, *model, "--no-peers"),
        bench("peers", 65, *model),
        script("kernels", 25, "benchmarks.kernel_times", *job),
        Step("tests", 90, [[sys.executable, "-m", *tests, *choose("", "-k fake_gpu")]]),
        sanitizers(70, [*module, "benchmarks.every_kernel", "cuda"], is_rehearsal),
        bench("room", 20, *room, "--no-peers"),
        script("features", 20, "benchmarks.features", *features, *given),
        script("aria", 20, "benchmarks.aria.speed", *aria),
    ]


def sanitizers(share: float, workload: list[str], is_rehearsal: bool) -> Step:
    """None of the four tools measures time, so they run side by side."""
    if is_rehearsal:
        return Step("sanitizers", share, [workload])
    home = os.environ.get("CUDA_HOME", "/usr/local/cuda")
    program = shutil.which("compute-sanitizer") or shutil.which(f"{home}/bin/compute-sanitizer")
    if not program:
        refusal = [sys.executable, "-c", "exit('compute-sanitizer is not installed')"]
        return Step("sanitizers", share, [workload, refusal])
    commands = []
    for tool in SANITIZER_TOOLS:
        # initcheck has to see what torch's kernels write. The other tools need only ours.
        only_ours = [] if tool == "initcheck" else ["--kernel-name", "kns=poptimal"]
        options = ["--tool", tool, "--prefix", tool, "--error-exitcode", "1", "--print-limit", "10"]
        commands.append([program, *options, *only_ours, *workload])
    # Torch's cache would hide a tensor's bounds inside a larger block.
    return Step("sanitizers", share, commands, variables=(("PYTORCH_NO_CUDA_MEMORY_CACHING", "1"),))


def ratios(peers: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Each target, from the records of `poptimal bench`. A peer's fastest way counts."""
    rows = []
    for ours, (peer, comparison, target) in TARGETS.items():
        records = [record for record in peers if record["peer"].startswith(peer)]
        row: dict[str, Any] = {"comparison": comparison, "target": target}
        if found := [record["ratio"] for record in records if record.get("ours") == ours]:
            row |= {"ratio": min(found), "is_met": min(found) >= target}
        else:
            reasons = [record["not_timed"] for record in records if "not_timed" in record]
            row["not_measured"] = reasons[0] if reasons else "the step did not finish"
        rows.append(row)
    return rows


def summary(content: dict[str, Any]) -> str:
    lines = [f"{name:<12}{record['status']}" for name, record in content["steps"].items()]
    if bench := content["steps"]["bench"].get("result"):
        lines += ["", "{views} views of {scene} at {size}:".format(**bench["job"])]
        for name, call in bench["calls"].items():
            lines.append(f"{name:<14}{1e3 * call['seconds']['median']:10.1f} ms")
    lines.append("")
    for row in content["ratios"]:
        outcome = f"not measured: {row.get('not_measured')}"
        if "ratio" in row:
            outcome = f"{row['ratio']:.1f}x, {'met' if row['is_met'] else 'missed'}"
        lines.append(f"{row['comparison']} (target {row['target']}x): {outcome}")
    if content["rehearsal"]:
        lines += ["", "This was a rehearsal: no time above is a GPU's."]
    return "\n".join(lines)


def environment_for(scratch: Path, is_rehearsal: bool) -> dict[str, str]:
    for name in HIDDEN_IN_A_REHEARSAL if is_rehearsal else ():
        error = f"ModuleNotFoundError(\"No module named '{name}'\", name='{name}')"
        (scratch / f"{name}.py").write_text(f"raise {error}\n")
    imports = filter(None, [str(scratch), str(ROOT), os.environ.get("PYTHONPATH")])
    return dict(os.environ) | {
        "PATH": os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]]),
        "PYTHONPATH": os.pathsep.join(imports),
        "PYTHONUNBUFFERED": "1",  # a step that is stopped keeps what it has printed
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--output", type=Path, default=Path("gpu_check.json"))
    parser.add_argument("--scene", type=Path, help=f"by default {REAL_SCENE} in POPTIMAL_DATA")
    parser.add_argument("--rehearse", action="store_true", help="run without a GPU")
    arguments = parser.parse_args()
    scene = arguments.scene or Path(os.environ.get("POPTIMAL_DATA", ""), REAL_SCENE)
    if not scene.exists():
        if arguments.scene:
            parser.error(f"{scene} does not exist")
        print("No real scene was found, so a generated one stands in: see --scene.")
    content = {"date": str(datetime.date.today()), "rehearsal": arguments.rehearse}
    with tempfile.TemporaryDirectory() as folder:
        environment = environment_for(Path(folder), arguments.rehearse)
        runner = Runner(arguments.output, content, ROOT, environment)
        chosen = scene.resolve() if scene.exists() else None
        steps = plan(chosen, Path(folder), arguments.rehearse)
        if arguments.rehearse:  # it may share a slow processor with other work
            steps = [step._replace(share=5 * step.share) for step in steps]
        runner.run(steps)
    runner.content["ratios"] = ratios(runner.records["peers"].get("result", {}).get("peers", []))
    runner.save()
    print("", summary(runner.content), f"\nWrote {arguments.output}", sep="\n")
    return int(any(record["status"] != "passed" for record in runner.records.values()))


if __name__ == "__main__":
    sys.exit(main())
