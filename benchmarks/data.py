"""Where the public scenes are."""

import os
from pathlib import Path


def data_folder(name: str) -> Path:
    if not (folder := Path(os.environ.get("POPTIMAL_DATA", "."), name)).is_dir():
        raise SystemExit(f"{folder} is missing: set POPTIMAL_DATA as docs/results.md says")
    return folder
