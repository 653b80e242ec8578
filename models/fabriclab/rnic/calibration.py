"""From perftest's rows to a curve of message rate against connections."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from fabriclab.core import units
from fabriclab.core.errors import FabriclabError
from fabriclab.readers.measurements import column, keep


def as_rate_curve(model: Any, rows: pd.DataFrame, fixed: Mapping[str, Any]) -> pd.DataFrame:
    if "tool" not in rows or "pattern" not in rows:
        return rows
    rows = keep(rows, (rows["tool"] == "perftest") & (rows["pattern"] == "stream"), "from a bandwidth test of perftest")
    rows = rows.assign(connections=column(rows, "connections", 1))
    if rows["connections"].nunique() < 2:
        raise FabriclabError("all the runs have as many connections; repeat the test with several values of -q")
    # Large messages are held back by the link, and hide the cache.
    size = rows.groupby("size")["connections"].nunique().idxmax()
    rows = keep(rows, rows["size"] == size, f"of {units.show(size, 'B')}, the least size among those run most often")
    return rows.assign(message_rate=column(rows, "message_rate", column(rows, "bandwidth", float("nan")) / size))
