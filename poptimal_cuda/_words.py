"""Reads the values of command-line options. It imports nothing slow."""

import argparse
import re


def parse_criterion(text: str) -> str | float:
    if text.upper() in ("T", "A", "D", "E"):
        return text.upper()
    try:
        return float(text)
    except ValueError:
        return text.lower()


def parse_background(text: str) -> tuple[float, ...]:
    named = {"black": "0,0,0", "white": "1,1,1"}.get(text.lower(), text)
    try:
        color = tuple(float(part) for part in named.split(","))
    except ValueError:
        color = ()
    if len(color) != 3 or not all(0 <= channel <= 1 for channel in color):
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


def parse_box(text: str) -> tuple[list[float], list[float]]:
    try:
        numbers = [float(part) for part in text.split(",")]
    except ValueError:
        numbers = []
    if len(numbers) != 6:
        raise argparse.ArgumentTypeError(f"must be two corners, as X,Y,Z,X,Y,Z, got {text!r}")
    return numbers[:3], numbers[3:]
