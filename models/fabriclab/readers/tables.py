"""A table that is a model's parameter: from a CSV file or a DataFrame, with each cell checked."""

import os
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
import pandas as pd

from fabriclab.core.errors import FabriclabError, located
from fabriclab.core.parameters import Parameter, is_blank
from fabriclab.readers.csv import read_csv


def in_file(source: Any) -> AbstractContextManager[None]:
    """Name the source in any error raised inside, if it is a file."""
    return located(source if isinstance(source, str | os.PathLike) else "")


def load_table(source: Any, known: Mapping[str, Parameter], needed: Sequence[str]) -> pd.DataFrame:
    """Load a table from the path of a CSV file or from a DataFrame, and add the `line` of each row.

    The `needed` columns must be there. Each cell of a `known` column is checked, and none may be blank.
    """
    is_file = isinstance(source, str | os.PathLike)
    frame = read_csv(source, known) if is_file else source
    if not isinstance(frame, pd.DataFrame) or frame.empty:
        raise FabriclabError(f"expected the path of a CSV file, or a table with the columns {', '.join(needed)}")
    frame = frame.assign(line=frame.index if is_file else frame.get("line", range(1, len(frame) + 1)))
    with in_file(source):
        for name in (name for name in needed if name not in frame):
            raise FabriclabError(f"there is no column {name!r}; expected {', '.join(needed)}")
        return parse_cells(frame, known).reset_index(drop=True)


def parse_cells(frame: pd.DataFrame, known: Mapping[str, Parameter]) -> pd.DataFrame:
    """The table with each `known` column checked and in base units. An error names the row's `line`, if it has one."""
    columns = {}
    for name in (name for name in known if name in frame):
        values = {}
        for label, line, cell in frame.drop_duplicates(name)[["line", name]].itertuples():
            with located(f"line {line}: {name}" if line else f"row {label}: {name}"):
                if is_blank(cell):
                    raise FabriclabError("the cell is blank")
                values[cell] = known[name].parse(cell)
        columns[name] = frame[name].map(values)
    return frame.assign(**columns)


def refuse_first(frame: pd.DataFrame, bad: Any, message: str) -> None:
    """Raise an error for the first row in which `bad` is true. `message` may name that row's cells, as `{size}`."""
    for row in frame[np.asarray(bad)].head(1).to_dict("records"):
        raise FabriclabError(f"line {row['line']}: {message.format(**row)}")
