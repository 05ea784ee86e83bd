"""Runs steps against one deadline, and keeps a results file up to date as it goes."""

import json
import os
import signal
import subprocess
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

_KEPT_LINES = 120
_STRETCH = 2  # a step may take this many times its share, if earlier steps left the time over


class Step(NamedTuple):
    name: str
    share: float  # seconds that are kept for it, whatever the steps before it do
    commands: list[list[str]]  # which run side by side
    result: Path | None = None  # a JSON file that they write
    is_vital: bool = False  # if it fails, no later step can work
    variables: tuple[tuple[str, str], ...] = ()


class Runner:
    """`content` is what the file at `path` holds, with a record of each step under "steps"."""

    def __init__(
        self, path: Path, content: dict[str, Any], folder: Path, environment: dict[str, str]
    ) -> None:
        self.path, self.folder, self.environment = path, folder, environment
        self.records: dict[str, dict[str, Any]] = {}
        self.content = content | {"steps": self.records}

    def save(self) -> None:
        partial = self.path.with_name(f"{self.path.name}.partial")
        partial.write_text(json.dumps(self.content, indent=1) + "\n")
        partial.replace(self.path)

    def run(self, steps: list[Step]) -> None:
        """It takes at most the sum of their shares."""
        self.records.update({step.name: {"status": "not run"} for step in steps})
        due = time.monotonic()
        for step in steps:
            due += step.share
            self.records[step.name] = {"status": "started"}
            self.save()
            limit = min(_STRETCH * step.share, due - time.monotonic())
            self.records[step.name] = record = self._run(step, limit)
            self.save()
            print(f"{step.name}: {record['status']}, in {record['seconds']} s", flush=True)
            if record["status"] != "passed":
                print(*record["output"][-30:], sep="\n", flush=True)
                if step.is_vital:
                    return

    def _run(self, step: Step, limit: float) -> dict[str, Any]:
        start, environment = time.monotonic(), self.environment | dict(step.variables)
        with ExitStack() as stack:
            logs = [
                stack.enter_context(tempfile.TemporaryFile("w+", errors="replace"))
                for _ in step.commands
            ]
            processes = []
            for command, log in zip(step.commands, logs, strict=True):
                where = {"cwd": self.folder, "env": environment, "start_new_session": True}
                processes.append(subprocess.Popen(command, stdout=log, stderr=log, **where))
                stack.callback(_stop, processes[-1])
            statuses = {_wait(process, start + limit) for process in processes}
            output = []
            for log in logs:
                log.seek(0)
                output += log.read().replace(f"{self.folder}/", "").splitlines()[-_KEPT_LINES:]
        status = next(name for name in ("failed", "out of time", "passed") if name in statuses)
        record = {"status": status, "seconds": round(time.monotonic() - start, 1), "output": output}
        if step.result and step.result.is_file():
            record["result"] = json.loads(step.result.read_text())
        return record


def _wait(process: subprocess.Popen[bytes], deadline: float) -> str:
    try:
        return "failed" if process.wait(max(0, deadline - time.monotonic())) else "passed"
    except subprocess.TimeoutExpired:
        return "out of time"


def _stop(process: subprocess.Popen[bytes]) -> None:
    if process.poll() is None:  # with whatever it started
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()
