"""What the readers of all tools share: they are fed a log line by line, and collect runs and remarks."""

import re
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

Row = dict[str, Any]
Kind = Literal["skipped", "ended", "maybe_ended"]

# Bounded, so that no run of digits overflows a float or makes a search quadratic.
WHOLE = r"\d{1,15}"
DECIMAL = r"\d{1,15}\.\d{1,15}"
NUMBER = r"\d{1,15}(?:\.\d{0,15})?(?:[eE][+-]?\d{1,2})?"


@dataclass
class Run:
    """A table or an MD run. `shared` holds what is true of all its rows."""

    line: int
    shared: Row
    rows: list[Row] = field(default_factory=list)


@dataclass
class Remark:
    line: int
    kind: Kind
    text: str
    count: int = 1

    def __str__(self) -> str:
        return (
            f"line {self.line}: " * bool(self.line) + self.text + (f" ({self.count} times)" if self.count > 1 else "")
        )


class Reader:
    """One tool's reader. It gets no lines until one of its `marks` is found, so other tools' logs cost it nothing."""

    tool: ClassVar[str]
    marks: ClassVar[tuple[str, ...]]  # patterns that start with plain text, which `re` finds fast

    def __init__(self, name: str) -> None:
        self.name = name
        self.runs: list[Run] = []
        self.remarks: dict[str, Remark] = {}
        self.run: Run | None = None
        self.line = 0
        self.unended = False  # the line is the file's last and has no newline, so it may be cut short
        self.ends_well = False  # ... but it proved to be whole

    def feed(self, text: str) -> None:
        """Take the next line, which has single spaces between its words."""
        raise NotImplementedError

    def close(self) -> None:
        """No more rows belong to the current run."""
        self.run = None

    def finish(self) -> None:
        """The file is over."""
        self.close()

    def open(self, **shared: Any) -> Run:
        self.run = Run(self.line, shared)
        self.runs.append(self.run)
        return self.run

    def cut(self) -> None:
        self.remark("ended", "skipped the last row, which is cut short")

    def remark(self, kind: Kind, text: str) -> None:
        if text in self.remarks:
            self.remarks[text].count += 1
        else:
            self.remarks[text] = Remark(self.line, kind, text)


def micro(text: str | None) -> float | None:
    """Printed microseconds in seconds, without the rounding error of a multiplication by 1e-6."""
    return None if text is None else float(f"{float(text):.9f}e-6")


def scaled(text: str, unit: float) -> float:
    return float(f"{float(text) * unit:.12g}")


def digits(text: str) -> int:
    """The significant digits of a printed number."""
    return len(re.sub(r"[eE].*|\.", "", text).lstrip("0"))
