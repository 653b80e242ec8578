"""A table of size regimes: from each `min_size` up, the LogGOPS costs of a message."""

from typing import Any

import numpy as np
import pandas as pd

from fabriclab.core.errors import FabriclabError, nearest, unknown
from fabriclab.core.parameters import Number, Numeric
from fabriclab.engine.loggops import PER_BYTE, TIMES
from fabriclab.readers.tables import in_file, load_table, refuse_first

COLUMNS = {
    "min_size": Number(None, "The least size to which the row applies", unit="B", whole=True),
    **{name: Number(None, name, unit="s") for name in TIMES},
    **{name: Number(None, name, unit="s/B") for name in PER_BYTE},
}


def load_regimes(source: Any) -> pd.DataFrame:
    frame = load_table(source, COLUMNS, ["min_size"])
    with in_file(source):
        for name in (name for name in frame if name not in COLUMNS and nearest(str(name), COLUMNS, cutoff=0.85)):
            raise unknown("column", name, COLUMNS)
        if len(known := [name for name in COLUMNS if name in frame]) == 1:
            raise FabriclabError(f"there is no column of costs; expected some of {', '.join(TIMES + PER_BYTE)}")
        frame = frame.sort_values("min_size", kind="stable")
        refuse_first(frame, frame["min_size"].duplicated(), "a second regime starts at {min_size:g} B")
        refuse_first(frame[:1], frame["min_size"][:1] > 1, "the first regime starts at {min_size:g} B, and must at 0")
    return frame[known].astype(float).reset_index(drop=True)


def headline(regimes: pd.DataFrame, name: str) -> float:
    """The one value that stands for a column: the smallest messages' time, or the largest messages' time a byte."""
    return float(regimes[name].iloc[-1 if name in PER_BYTE else 0])


def adjusted(regimes: pd.DataFrame, name: str, row: Numeric, value: Numeric) -> Numeric:
    """A row's cost, if the column's headline is changed to `value`.

    Every regime gains the same time, or is slower by the same factor for each byte.
    """
    own, fitted = regimes[name].to_numpy()[row], headline(regimes, name)
    return own * (value / fitted) if name in PER_BYTE and fitted else np.maximum(own + (value - fitted), 0)
