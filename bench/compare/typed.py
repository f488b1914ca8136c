"""Readers of the values that options take."""

import argparse
import re

LARGEST_SIZE = 4 << 30


def items(text: str) -> list[str]:
    return [item.strip().lower() for item in text.split(",") if item.strip()]


def _size(text: str) -> int:
    parts = re.fullmatch(r"(\d+\.?\d*)\s*(?:([kmg])i?)?b?", text)
    size = int(float(parts[1]) * 1024 ** " kmg".index(parts[2] or " ")) if parts else 0
    if not 0 < size <= LARGEST_SIZE or size % 4:
        raise argparse.ArgumentTypeError(
            f"'{text}' is not a size such as 8, 64K or 1MiB: a multiple of 4, up to 4G"
        )
    return size


def sizes(text: str) -> list[int]:
    return sorted({_size(item) for item in items(text) or [text]})


def positive(text: str) -> int:
    if not text.strip().isdigit() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"'{text}' is not a whole number above 0")
    return int(text)
