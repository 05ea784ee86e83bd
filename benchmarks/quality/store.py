"""The results of an experiment: a JSON file with a run on each line."""

import json
from pathlib import Path
from typing import Any

from poptimal_cuda._files import replacing

Record = dict[str, Any]


def key_of(record: Record) -> tuple[str, int, str]:
    return record["capture"], record["seed"], record["method"]


def read(folder: Path, experiment: str) -> list[Record]:
    path = folder / f"{experiment}.json"
    return json.loads(path.read_text()) if path.exists() else []


def add(folder: Path, experiment: str, record: Record) -> None:
    """An interruption leaves the file as it was."""
    records = sorted([*read(folder, experiment), record], key=key_of)
    folder.mkdir(parents=True, exist_ok=True)
    with replacing(folder / f"{experiment}.json") as file:
        file.write_text("[\n" + ",\n".join(map(json.dumps, records)) + "\n]\n")
