"""The runs of an experiment, kept in a JSON file with one on each line, so that it can resume."""

import json
import multiprocessing
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
from tqdm import tqdm

from poptimal_cuda.util.files import replacing

FOLDER = Path(__file__).with_name("results")
_VERSION = 1
_KEY = ("case", "seed", "method")  # a case is a capture or a motion

Key = tuple[str, int, str]
Record = dict[str, Any]


def key_of(record: Record) -> Key:
    return tuple(record[name] for name in _KEY)


def _perform(work: Callable[[Key], Record], key: Key) -> Record:
    return dict(zip(_KEY, key, strict=True)) | work(key)


@dataclass
class Results:
    path: Path
    size: str  # runs of different sizes must not be mixed

    def read(self) -> list[Record]:
        if not self.path.exists():
            return []
        content = json.loads(self.path.read_text())
        if (found := (content["version"], content["size"])) != (wanted := (_VERSION, self.size)):
            raise SystemExit(f"{self.path} has the version and size {found}, and not {wanted}")
        return content["runs"]

    def add(self, record: Record) -> None:
        """An interruption leaves the file as it was."""
        lines = map(json.dumps, sorted([*self.read(), record], key=key_of))
        head = f'{{"version": {_VERSION}, "size": "{self.size}", "runs": [\n'
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(self.path) as file:
            file.write_text(head + ",\n".join(lines) + "\n]}\n")

    def complete(self, keys: Iterable[Key], work: Callable[[Key], Record], jobs: int) -> None:
        """Performs the runs that the file lacks."""
        done = set(map(key_of, self.read()))
        missing, mapped = [key for key in dict.fromkeys(keys) if key not in done], map
        with ExitStack() as stack:
            if jobs > 1 and missing:  # small runs go faster side by side than with shared threads
                pool = multiprocessing.get_context("spawn").Pool(jobs, torch.set_num_threads, [1])
                mapped = stack.enter_context(pool).imap_unordered
            records = mapped(partial(_perform, work), missing)
            for record in tqdm(records, total=len(missing), disable=None):
                self.add(record)
