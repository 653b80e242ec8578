"""From a benchmark's rows, as they were printed, to rows in the terms of `Message` and `Collective`."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from fabriclab.core.errors import FabriclabError
from fabriclab.engine.collectives import ALGORITHMS, our_name
from fabriclab.readers.measurements import column, keep

# What a tool's size must be multiplied by, as a power of the ranks, to be the model's.
_SIZE_POWERS = {("osu", "allgather"): 1, ("imb", "allgather"): 1, ("nccl", "alltoall"): -1, ("nccl", "gather"): -1}
_WARM_UP = 1.5


def as_messages(model: Any, rows: pd.DataFrame, fixed: Mapping[str, Any]) -> pd.DataFrame:
    if "pattern" in rows:
        crowd = column(rows, "pairs", 1) * column(rows, "connections", 1) * column(rows, "directions", 1)
        pattern = rows["pattern"].fillna("ping_pong")  # rows from a CSV file
        plain = pattern.isin(["ping_pong", "stream"]) & (crowd == 1)
        rows = keep(rows, plain if plain.any() else pattern == "ping_pong", "a ping-pong or a one-way stream")
    if {"time", "size"} <= set(rows):
        # Where a rate is only the time again, it says nothing of messages in flight together.
        for name, amount in (("bandwidth", rows["size"]), ("message_rate", 1)):
            again = rows["time"].notna() & (column(rows, "pattern", "") == "ping_pong")
            again |= np.isclose(column(rows, name, np.nan) * rows["time"], amount, rtol=0.1)
            rows = rows.assign(**{name: rows[name].mask(again)}) if name in rows else rows
    if {"bandwidth", "message_rate"} <= set(rows):
        rows = rows.assign(bandwidth=rows["bandwidth"].mask(rows["message_rate"].notna()))
    if "tool" in rows:  # two decimals can print a small rate as 0
        rows = rows.replace({"bandwidth": 0, "message_rate": 0}, np.nan)
    if (netpipe := column(rows, "tool", "") == "netpipe").any():
        following = rows["time"].shift(-1).where(netpipe & ~rows.duplicated(["file", "run"]))
        rows = keep(rows, ~(rows["time"] > _WARM_UP * following), "past NetPIPE's warm-up")
    return rows.assign(near_size=_triples(rows["size"])) if "size" in rows else rows


def _triples(sizes: pd.Series) -> pd.Series:
    """NetPIPE measures n - 3, n and n + 3 bytes. They are left out together, or each would give the others away."""
    if not pd.api.types.is_numeric_dtype(sizes):
        return sizes
    known = set(sizes)
    middles = [size for size in known if size % 8 == 0 and {size - 3, size + 3} <= known]
    return sizes.replace({size + step: size for size in middles for step in (-3, 3)})


def as_collectives(model: Any, rows: pd.DataFrame, fixed: Mapping[str, Any]) -> pd.DataFrame:
    if "tool" in rows and "collective" not in rows and "collective" not in fixed and "nccl" in set(rows["tool"]):
        raise FabriclabError("the log does not name its operation; give it as collective=allreduce, for instance")
    if "pattern" in rows:
        rows = keep(rows, rows["pattern"].fillna("collective") == "collective", "a collective")
    if "collective" in rows:
        wanted = [model.collective] if "collective" in fixed else list(ALGORITHMS)
        rows = keep(
            rows,
            rows["collective"].isin(wanted) | rows["collective"].isna(),
            model.collective if "collective" in fixed else "of a collective that is modelled",
        )
    names = column(rows, "collective", model.collective)
    if "algorithm" in rows:
        known = [
            pd.isna(each) or our_name(name, each) in ALGORITHMS[name]
            for name, each in zip(names, rows["algorithm"], strict=True)
        ]
        rows = keep(rows, pd.Series(known, rows.index), "of an algorithm that is modelled")
    if "tool" in rows:
        rows = _from_logs(rows.assign(collective=names), model.ranks if "ranks" in fixed else np.nan)
    if "time" in rows:
        is_mean, time = column(rows, "statistic", "max") == "mean", rows["time"]
        rows = rows.assign(
            finish_time=column(rows, "finish_time", time.mask(is_mean, column(rows, "time_max", np.nan))),
            mean_time_in_call=column(rows, "mean_time_in_call", time.where(is_mean)),
        )
    return rows


def _from_logs(rows: pd.DataFrame, ranks: float) -> pd.DataFrame:
    rows = rows.assign(ranks=column(rows, "ranks", ranks), size=column(rows, "size", 0))
    if (unknown := rows["ranks"].isna()).any():
        raise FabriclabError(f"{rows['file'][unknown].iloc[0]} does not say how many ranks ran; give that as ranks=N")
    idle = (rows["ranks"] == 1) | ((rows["size"] == 0) & (rows["collective"] != "barrier"))  # the library does nothing
    if idle.all():
        raise FabriclabError("nothing to fit to: every row has one rank or no bytes")
    rows = rows[~idle]
    powers = [_SIZE_POWERS.get(pair, 0) for pair in zip(rows["tool"], rows["collective"], strict=True)]
    return rows.assign(size=np.ceil(rows["size"] * rows["ranks"].astype(float) ** powers))
