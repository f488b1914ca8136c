"""What a row of ./dev compare --aggregate has found, and its Markdown."""

from dataclasses import dataclass, field
from typing import Any

from report import Verdict, table


@dataclass
class Result:
    title: str
    cells: list[list[str]]  # the table of the text report
    lines: list[Any]  # dataclasses with the figures behind it, for JSON
    verdicts: list[Verdict]
    errors: list[str] = field(default_factory=list)


def markdown(result: Result) -> str:
    parts = [table(result.cells)] if result.cells else []
    parts += [f"Failed: {error}." for error in result.errors]
    return "\n\n".join([f"## {result.title}", *parts]) + "\n"
