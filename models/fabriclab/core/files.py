"""The files that ship with the package, and safe writing of those that users keep."""

import json
import math
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fabriclab.core.errors import FabriclabError

PathLike = str | os.PathLike[str]
PACKAGE = Path(__file__).resolve().parents[1]
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def bundled(folder: str) -> Path:
    """`data` or `notebooks`: inside an installed package, or at the root of a checkout."""
    return PACKAGE / folder if (PACKAGE / folder).is_dir() else PACKAGE.parents[1] / folder


@contextmanager
def accessing(path: PathLike, verb: str) -> Iterator[None]:
    """Turn what the system says of a file into a message for the user."""
    try:
        yield
    except OSError as error:
        raise FabriclabError(f"{path}: cannot {verb}: {error.strerror or error}") from None


def write_atomically(path: PathLike, text: str) -> None:
    """Whatever happens meanwhile, the file holds either what it held before or all of `text`."""
    path = Path(path)
    scratch = path.parent / f".{uuid.uuid4().hex}.tmp"
    with accessing(path, "write"):
        try:
            with scratch.open("w", encoding="utf-8", newline="") as file:
                file.write(text)
                file.flush()
                os.fsync(file.fileno())
            scratch.replace(path)
        finally:
            scratch.unlink(missing_ok=True)


def csv_text(frame: pd.DataFrame) -> str:
    """Full-precision CSV in which no text cell starts a spreadsheet formula."""

    def inert(cell: Any) -> Any:
        return f"'{cell}" if isinstance(cell, str) and cell.startswith(FORMULA_STARTS) else cell

    safe = frame.copy()
    for name in frame.select_dtypes(exclude=["number", "bool"]):
        safe[name] = pd.Series(list(map(inert, frame[name])), index=frame.index, dtype=object)
    return safe.rename(columns=inert).to_csv(index=False, lineterminator="\n")


def json_text(value: Any) -> str:
    """Strict JSON: a blank is null, and infinity is the string "inf"."""

    def plain(item: Any) -> Any:
        if isinstance(item, dict):
            return {key: plain(each) for key, each in item.items()}
        if isinstance(item, list | tuple):
            return [plain(each) for each in item]
        if isinstance(item, np.generic):
            item = item.item()
        if isinstance(item, float) and math.isinf(item):
            return str(item)
        return None if pd.isna(item) else item

    return json.dumps(plain(value), indent=1, ensure_ascii=False, allow_nan=False, default=str) + "\n"


def versioned(kind: str, version: int, content: dict[str, Any]) -> str:
    return json_text({"format": f"fabriclab {kind}", "version": version, **content})


def parse_versioned(text: str, kind: str, newest: int) -> dict[str, Any]:
    """What `versioned` wrote, if this release can read it."""
    try:
        content = json.loads(text)
    except json.JSONDecodeError as error:
        raise FabriclabError(f"line {error.lineno}: not a saved {kind}, which is JSON ({error.msg})") from None
    if not isinstance(content, dict) or content.get("format") != f"fabriclab {kind}":
        raise FabriclabError(f'not a saved {kind}: it lacks "format": "fabriclab {kind}"')
    if content.get("version") not in range(1, newest + 1):
        raise FabriclabError(
            f"its format version is {content.get('version')!r}; this release reads up to {newest}, so upgrade fabriclab"
        )
    return content
