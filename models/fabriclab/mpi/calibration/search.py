"""How messages and collectives are fitted: the search for size regimes, and the candidate algorithms."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from fabriclab.core import units
from fabriclab.core.errors import FabriclabError
from fabriclab.core.traits import Estimate, Fitting, Found, SizeEstimate
from fabriclab.mpi.calibration import benchmarks, breaks
from fabriclab.mpi.inputs.algorithms import candidates
from fabriclab.mpi.transport import Transport
from fabriclab.study.fitting.scoring import predicted

_SET_BY_REGIMES = ("latency", "gap_per_byte", "overhead_per_byte", "handshake")


def _curve(sizes: Any, times: Any) -> breaks.Curve:
    sizes, times = np.asarray(sizes, float), np.asarray(times, float)
    usable = np.isfinite(times) & (times > 0)
    medians = pd.Series(times[usable]).groupby(sizes[usable]).median()  # of repeats
    return breaks.Curve(medians.index.to_numpy(float), medians.to_numpy())


def _with_regimes(
    model: Any, alone: breaks.Curve, streamed: breaks.Curve, fixed: Collection[str], window: float = 1
) -> Found:
    """The model with regimes fitted to the time of a message `alone`, and to that of each in a `streamed` window."""
    for name in (name for name in _SET_BY_REGIMES if name in fixed):
        raise FabriclabError(f"{name} cannot be fixed, since the fitted regimes take its place")
    curves = [curve for curve in (alone, streamed) if len(curve.sizes)]
    if len(np.unique(np.concatenate([[], *(curve.sizes for curve in curves)]))) < 2:
        raise FabriclabError("regimes need measurements at two sizes at least")
    lines = breaks.piecewise(curves)
    line = np.array([pd.DataFrame(each.T).ffill().bfill().to_numpy().T for each in (lines.intercepts, lines.slopes)])
    (start, each), (slope, pace) = line[:, [0, -1]]
    notes = []
    if not len(alone.sizes):
        start = np.minimum(model.latency + 2 * model.overhead, window * each / 2)
        notes.append("there is no ping-pong, so the latency is a guess; a stream hides it")
    gap, pace = (window * each - start) / max(window - 1, 1), (window * pace - slope) / max(window - 1, 1)
    most = min(start[0] / 4, gap[0] if len(streamed.sizes) and gap[0] > 0 else np.inf)
    overhead = model.overhead if "overhead" in fixed else min(model.overhead, most)
    if overhead > start[0] / 2:
        raise FabriclabError(f"overhead: a small message takes {units.show(start[0], 's')}, less than two of them")
    edges = np.minimum(np.floor(np.sqrt(np.maximum(lines.below, 1) * lines.above)) + 1, lines.above)
    regimes = {"min_size": np.append(0, edges), "latency": np.maximum(start - 2 * overhead, 0), "gap_per_byte": slope}
    if len(streamed.sizes) and window > 1:
        pace = np.clip(pace, 0, slope)
        regimes |= {"gap_per_byte": pace, "latency_per_byte": slope - pace}
        regimes |= {} if "gap" in fixed else {"gap": np.maximum(gap, 0)}
    elif "gap" not in fixed:
        notes.append(
            "gap was set equal to overhead: only a bandwidth test with many messages in flight tells them apart"
        )
    if "overhead" not in fixed:
        notes.append(f"overhead was taken to be {units.show(overhead, 's')}: the times show only latency + 2 overhead")
    blank = {name: None for name in ("latency", "gap_per_byte", "gap") if name in regimes}
    gaps = {} if "gap" in fixed else {"gap": overhead}
    fitted = model.replace(
        **gaps | blank, regimes=pd.DataFrame(regimes), overhead=overhead, overhead_per_byte=0, handshake=False
    )

    estimates = {"regimes": Estimate(len(start), None, None)}
    for number, (edge, below, above) in enumerate(zip(edges, lines.below, lines.above, strict=True), 1):
        estimates[f"break_{number}"] = SizeEstimate(float(edge), float(below), float(above))
    described = [
        f"from {units.show(size, 'B', 3)}: {units.show(time, 's', 3)}"
        + f" + size / {units.show(1 / (by or 1), 'B/s', 3)}" * bool(by)
        for size, time, by in zip(regimes["min_size"], start, slope, strict=True)
    ]
    return Found(
        fitted,
        estimates,
        described + ["a break's interval runs between the measured sizes on its two sides"] * bool(len(edges)) + notes,
    )


def _message_regimes(model: Any, rows: pd.DataFrame, fixed: Collection[str]) -> Found:
    if "window" in rows and rows["window"].notna().any():
        model = model.replace(window=round(rows["window"].median()))
    if model.within_node:
        raise FabriclabError("regimes describe a message whatever its path, so leave out within_node")
    rows = (
        rows.reindex(columns=["size", "time", "message_rate", "bandwidth"]).astype(float).fillna({"size": model.size})
    )
    each = (1 / rows["message_rate"]).fillna(rows["size"] / rows["bandwidth"])
    alone = _curve(rows["size"], rows["time"] - 2 * model.call_cost)
    return _with_regimes(model, alone, _curve(rows["size"], each), fixed, model.window)


def _collective_regimes(model: Any, rows: pd.DataFrame, fixed: Collection[str]) -> Found:
    """Regimes from a collective's times. Each row counts as a chain of messages, all of their mean size."""
    names = [name for name in ("finish_time", "mean_time_in_call") if name in rows]
    free = model.replace(
        **dict.fromkeys(["latency", "overhead", "gap", "gap_per_byte", "overhead_per_byte"], 0),
        regimes=None,
        handshake=False,
    )
    hops, moved = (predicted(free.replace(**{name: 1}), rows, names) for name in ("latency", "gap_per_byte"))
    with np.errstate(all="ignore"):
        alone = _curve((moved / hops).round() + 1, rows[names].to_numpy(float) / hops)
    return _with_regimes(model, alone, _curve([], []), fixed)


def _algorithms(model: Any, rows: pd.DataFrame) -> Sequence[str | None]:
    if "collective" in rows and rows["collective"].nunique() > 1:
        return [None]
    return candidates(model.collective, rows.get("ranks_per_node", model.ranks_per_node))


def _guess(rows: pd.DataFrame) -> Mapping[str, Sequence[float]]:
    times = rows["finish_time"].fillna(rows["mean_time_in_call"])
    per_byte = times / np.maximum(rows["size"], 1)
    # The times are nearly linear in both, so one start will do.
    return {"latency": [times.min() / np.log2(2 * rows["ranks"].min())], "gap_per_byte": [per_byte.min() / 2]}


OF_MESSAGES = Fitting(
    free=["regimes"],
    needs=["size"],
    held_out_by=["near_size"],
    prepare=benchmarks.as_messages,
    searches={"regimes": _message_regimes},
    shared_through=Transport,
)
OF_COLLECTIVES = Fitting(
    free=["latency", "gap_per_byte"],
    needs=["collective", "ranks", "size"],
    guess=_guess,
    candidates={"algorithm": _algorithms},
    held_out_by=["size"],
    fixed_because={"overhead": "a collective's time cannot tell it from latency"},
    prepare=benchmarks.as_collectives,
    apart_by="collective",
    idle=lambda model: ["gap_per_byte"] * (model.collective == "barrier"),
    searches={"regimes": _collective_regimes},
    shared_through=Transport,
)
