"""Shares slow float64 results among test processes and runs."""

import functools
import hashlib
import inspect
from pathlib import Path

import filelock
import torch

import poptimal_cuda as po

FOLDER = Path(__file__).parents[1] / "build" / "reference"


def _content(value):
    if isinstance(value, po.Gaussians):
        return [_content(tensor) for tensor in value.tensors()]
    if isinstance(value, po.Cameras):
        return _content(value.viewmats), _content(value.Ks), value.sizes.tolist()
    return value.tolist() if isinstance(value, torch.Tensor) else value


def kept_on_disk(function):
    """A result is found again by the values of its arguments and the source of its module."""
    source = inspect.getsource(inspect.getmodule(function))

    @functools.wraps(function)
    def kept(*arguments, **options):
        asked = [*map(_content, arguments), {name: _content(v) for name, v in options.items()}]
        key = hashlib.sha256(repr((source, function.__name__, asked)).encode()).hexdigest()
        FOLDER.mkdir(parents=True, exist_ok=True)
        path = FOLDER / key
        with filelock.FileLock(path.with_suffix(".lock")):
            if path.exists():
                return torch.load(path, weights_only=True)
            torch.save(result := function(*arguments, **options), path.with_suffix(".part"))
            path.with_suffix(".part").replace(path)
        return result

    return kept
