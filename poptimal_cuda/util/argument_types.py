"""Reads the values of command-line options. It imports nothing slow."""

import argparse
import importlib.util
import re
import sys
from functools import cached_property
from pathlib import Path
from typing import Any


class CriterionInFile(str):
    """FILE.py:NAME. It has a type of its own so that no other string can make a file run."""

    @cached_property
    def definition(self) -> Any:
        file, _, name = self.rpartition(":")
        spec = importlib.util.spec_from_file_location("poptimal_user_criterion", file)
        if spec is None or spec.loader is None or not Path(file).is_file():
            raise ValueError(f"--criterion is {self}, but {file} is not a Python file")
        sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        found = getattr(module, name, None)
        if not callable(found) and not hasattr(found, "gains"):
            raise ValueError(f"--criterion is {self}, but {file} has no function or class {name}")
        return found


def parse_criterion(text: str) -> str | float:
    """A number, a capital letter, a word in small letters, or FILE.py:NAME."""
    if ":" in text:
        return CriterionInFile(text)
    try:
        return float(text)
    except ValueError:
        return text.upper() if len(text) == 1 else text.lower()


def parse_background(text: str) -> tuple[float, ...]:
    named = {"black": "0,0,0", "white": "1,1,1"}.get(text.lower(), text)
    color = tuple(_numbers(named, 3, "black, white or R,G,B from 0 to 1"))
    if not all(0 <= channel <= 1 for channel in color):
        raise argparse.ArgumentTypeError(f"must be black, white or R,G,B from 0 to 1, got {text!r}")
    return color


def parse_size(text: str) -> tuple[int, int]:
    if not (match := re.fullmatch(r"(\d+)[xX](\d+)", text)):
        raise argparse.ArgumentTypeError(f"must be like 800x600, got {text!r}")
    return int(match[1]), int(match[2])


def parse_bytes(text: str) -> int:
    if not (match := re.fullmatch(r"(\d{1,15}(?:\.\d+)?) ?([KMG]?)B?", text.upper())):
        raise argparse.ArgumentTypeError(f"must be like 512MB or 2GB, got {text!r}")
    return int(float(match[1]) * {"": 1, "K": 1e3, "M": 1e6, "G": 1e9}[match[2]])


def parse_count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be a whole number from 1 up, got {text!r}")
    return int(text)


def parse_port(text: str) -> int:
    if not text.isdecimal() or not 1 <= int(text) <= 65535:
        raise argparse.ArgumentTypeError(f"must be from 1 to 65535, got {text!r}")
    return int(text)


def _numbers(text: str, count: int, form: str) -> list[float]:
    try:
        numbers = [float(part) for part in text.split(",")]
    except ValueError:
        numbers = []
    if len(numbers) != count:
        raise argparse.ArgumentTypeError(f"must be {form}, got {text!r}")
    return numbers


def parse_box(text: str) -> tuple[list[float], list[float]]:
    numbers = _numbers(text, 6, "two corners, as X,Y,Z,X,Y,Z")
    return numbers[:3], numbers[3:]


def parse_point(text: str) -> list[float]:
    return _numbers(text, 3, "X,Y,Z")


def parse_range(text: str) -> tuple[float, float]:
    low, high = _numbers(text, 2, "LOW,HIGH")
    if not low <= high:
        raise argparse.ArgumentTypeError(f"must be LOW,HIGH in that order, got {text!r}")
    return low, high


def parse_length(text: str) -> float:
    (number,) = _numbers(text, 1, "a number")
    if not 0 < number < 1e15:
        raise argparse.ArgumentTypeError(f"must be above 0, got {text!r}")
    return number


def parse_intrinsics(text: str) -> list[float]:
    return _numbers(text, 4, "FX,FY,CX,CY in pixels")


def parse_up(text: str) -> list[float]:
    if match := re.fullmatch(r"([-+]?)([xyz])", text.lower()):
        return [float(f"{match[1]}1") * (axis == match[2]) for axis in "xyz"]
    return _numbers(text, 3, "an axis such as z or -y, or X,Y,Z")


def parse_resolution(text: str) -> float | tuple[int, int]:
    if "x" in text.lower():
        return parse_size(text)
    (number,) = _numbers(text, 1, "a divisor up to 8, a width in pixels, or WxH")
    if not 0 < number < 1e9:
        raise argparse.ArgumentTypeError(f"must be above 0, got {text!r}")
    return number


def parse_poses_file(text: str) -> Path:
    if not text.lower().endswith((".json", ".csv")):
        raise argparse.ArgumentTypeError(f"must end in .json or .csv, got {text!r}")
    return Path(text)
