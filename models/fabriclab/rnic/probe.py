"""Probing a black box: plan the patterns that reveal a cache, and infer its structure from their timings."""

import dataclasses
import math
from typing import Any

import numpy as np
import pandas as pd

from fabriclab.core import display, units
from fabriclab.core.errors import FabriclabError, unknown
from fabriclab.rnic.inputs import probe_patterns
from fabriclab.rnic.solvers import probe_search

# A cache is ruled out when its errors exceed the best one's by this many variances: four standard deviations.
_RULED_OUT = 16
_FOLLOW_UP = "A follow-up plan, made from these timings, may tell"
_EXACT = ("capacity", "ways", "line_size", "indexing")
_UNITS = {"miss_penalty": "s", "hit_time": "s"}


@dataclasses.dataclass(frozen=True, repr=False)
class ProbeResult:
    """What the timings show of a cache. A property that they do not determine is None, and `notes` say why."""

    capacity: int | None = None
    ways: int | None = None
    line_size: int | None = None
    policy: str | None = None
    miss_penalty: float | None = None
    hit_time: float | None = None
    indexing: str | None = None
    _: dataclasses.KW_ONLY
    capacity_low: float = math.nan
    capacity_high: float = math.nan
    notes: tuple[str, ...] = ()

    def _properties(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self) if not field.kw_only}

    @property
    def undetermined(self) -> list[str]:
        return [name for name, value in self._properties().items() if value is None]

    def to_frame(self) -> pd.DataFrame:
        """One row, with the word `undetermined` for what is so."""
        row = dataclasses.asdict(self) | dict.fromkeys(self.undetermined, "undetermined")
        return pd.DataFrame([row | {"notes": "; ".join(self.notes)}])

    def _rows(self) -> display.Rows:
        shown = {
            name: "undetermined" if value is None else units.show(value, _UNITS[name]) if name in _UNITS else str(value)
            for name, value in self._properties().items()
        }
        if self.capacity is None and self.capacity_low > 0:
            shown["capacity"] += f": about {self.capacity_low:.0f} to {self.capacity_high:.0f}"
        return [["property", "inferred"], *shown.items()]

    def __repr__(self) -> str:
        return display.text_report(self._rows(), self.notes)

    def _repr_markdown_(self) -> str:
        return display.markdown_report(self._rows(), self.notes)


def probe_plan(*timings: Any, **bounds: Any) -> pd.DataFrame:
    """Access patterns that reveal a cache of up to `max_capacity` lines, `max_ways` ways and `max_line_size` addresses.

    A pattern touches the addresses 0, stride, ... (count - 1) × stride, in a `cycle` or up and down in a `zigzag`.
    Run `warm_up` passes, and put the mean time of an access over the next `passes` in `time`.
    Given the `timings` of an earlier plan, this is the follow-up that tells apart the caches which still fit them.
    """
    for name in bounds.keys() - {"max_capacity", "max_ways", "max_line_size"}:
        raise unknown("bound", name, ["max_capacity", "max_ways", "max_line_size"])
    if not timings:
        return probe_patterns.survey(**bounds)
    if bounds:
        raise FabriclabError("a follow-up plan takes its bounds from the timings; drop " + ", ".join(bounds))
    evidence = _Evidence(probe_patterns.load_timings(timings))
    if not evidence.sees_misses:
        raise FabriclabError("these timings show no misses; start again with a larger max_capacity")
    caches = evidence.caches.query("indexing == 'modulo' and ways <= 64")
    # A cache costs only four short patterns, so the net is cast wide.
    plausible = np.sum(caches["cost"] <= caches["cost"].min() + 5 * _RULED_OUT * evidence.variance)
    caches = caches.head(int(np.clip(plausible, 30, 1000)))
    # As in the first plan, a long pattern sweeps the set clean.
    sweep = 4 * int(caches["ways"].max()) + 4
    patterns = [
        (int(sets * line_size), count, order)
        for sets, ways, line_size in caches[["sets", "ways", "line_size"]].drop_duplicates().to_numpy()
        for count, order in [(sweep, "cycle"), (ways, "cycle"), (ways + 1, "cycle"), (ways + 1, "zigzag")]
    ]
    return probe_patterns.plan_of(patterns * min(16, math.ceil(1000 / len(patterns))))


def probe_infer(*timings: Any) -> ProbeResult:
    """A cache's structure, from plans with their `time` filled in: DataFrames or CSV files."""
    evidence = _Evidence(probe_patterns.load_timings(timings))
    notes = [f"{evidence.outliers} timings lie far from the rest, and were left out"] * bool(evidence.outliers)
    if not evidence.sees_misses:
        reason = "no cache explains the timings: it is larger than the plan reaches, or a miss is lost in the noise"
        return ProbeResult(notes=(reason, *notes))

    best, rivals = evidence.caches.iloc[0], evidence.rivals.eval("capacity = sets * ways")
    found = {name: rivals[name].tolist()[0] for name in _EXACT if rivals[name].nunique() == 1}
    found["hit_time"] = float(best["hit_time"])
    error = math.sqrt(evidence.variance / best["spread"]) + np.ptp(rivals["miss_penalty"]) / 4
    found |= {"miss_penalty": float(best["miss_penalty"])} if error < 0.03 * best["miss_penalty"] else {}

    if evidence.sees_one_set and evidence.fits_closely:
        found["policy"] = evidence.policy() if "ways" in found else None
        notes += ["with one way, all policies are the same"] * (found.get("ways") == 1)
        notes += [f"several caches fit about equally well. {_FOLLOW_UP}"] * bool(ProbeResult(**found).undetermined)
    elif evidence.sees_one_set:
        found = {}
        notes.append("no cache fits within the noise: there may be several, or a prefetcher")
    elif best["indexing"] == "hashed":
        found |= dict.fromkeys(["capacity", "ways"])
        notes.append("the knee is soft and the same at every stride: a hash hides the ways")
    else:
        found |= dict.fromkeys(["capacity", "ways", "indexing"])
        notes.append(
            f"no stride filled one set: there is a hash, very many ways, or an odd number of sets. {_FOLLOW_UP}"
        )
    # The plan's counts rise by factors of 1.4, and a knee that no pattern pins down may lie anywhere between two.
    slack = 1 if found.get("capacity") else 1.4
    low, high = float(rivals["capacity"].min() / slack), float(rivals["capacity"].max() * slack)
    return ProbeResult(**found, capacity_low=low, capacity_high=high, notes=tuple(notes))


class _Evidence:
    """The timings, and the candidate caches that they rank."""

    def __init__(self, timings: pd.DataFrame) -> None:
        self._cycles, self._zigzags = (timings[timings["order"] == order] for order in ("cycle", "zigzag"))
        if len(self._cycles) < 20 or self._cycles["count"].max() < 4 or self._cycles["count"].min() > 1:
            raise FabriclabError(
                "these timings are too few to infer from; give a whole plan's, and a follow-up's beside the first"
            )
        self.outliers = 0
        self.caches = probe_search.search(self._cycles)
        self._drop_outliers()
        self._best = self.caches.iloc[0]
        # A pattern's misses stray a little from the steady state's, so even exact timings have some variance.
        self._straying = (0.01 * self._best["miss_penalty"] / self._cycles["time"].mean()) ** 2
        self.variance = self._best["cost"] / len(self._cycles) + self._straying + 1e-12
        # The luck of one hash runs through many patterns, so they count for less than independent ones.
        margin = _RULED_OUT * self.variance * (4 if self._best["indexing"] == "hashed" else 1)
        self.rivals = self.caches[self.caches["cost"] <= self._best["cost"] + margin]

    def _drop_outliers(self) -> None:
        """An interrupt makes a pattern slower than any misses could."""
        best = self.caches.iloc[0]
        scatter = 1.5 * np.median(np.abs(probe_search.errors(self.caches, self._cycles)))
        slowest = (best["hit_time"] + best["miss_penalty"]) * (1 + 6 * scatter + 0.02)
        spikes = self._cycles["time"] > slowest
        if 0 < spikes.mean() < 0.1:
            self.outliers = int(spikes.sum())
            self._cycles, self._zigzags = self._cycles[~spikes], self._zigzags[self._zigzags["time"] <= slowest]
            self.caches = probe_search.search(self._cycles)

    @property
    def sees_misses(self) -> bool:
        return self._best["miss_penalty"] ** 2 * self._best["spread"] > 4 * _RULED_OUT * self.variance

    @property
    def fits_closely(self) -> bool:
        """Whether the errors are about the noise, which the patterns of a single address show."""
        errors = probe_search.errors(self.caches, self._cycles)
        noise = np.mean(errors[self._cycles["count"] == 1] ** 2)
        return bool(np.mean(errors**2) < 3 * noise + 9 * self._straying)

    @property
    def sees_one_set(self) -> bool:
        """Whether patterns filled a single set of the best cache, and then overfilled it by one line."""
        best, cycles = self._best, self._cycles
        counts = set(cycles["count"][cycles["stride"] % (best["sets"] * best["line_size"]) == 0])
        return best["indexing"] == "modulo" and {best["ways"], best["ways"] + 1} <= counts

    def policy(self) -> str | None:
        if self.rivals["policy"].nunique() > 1:
            return None
        if self._best["policy"] == "random" or self._best["ways"] == 1:
            return self._best["policy"]
        lru, fifo = (
            probe_search.errors(self.caches.iloc[:1].assign(policy=policy), self._zigzags) for policy in ("lru", "fifo")
        )
        if (apart := np.sum((fifo - lru) ** 2)) < _RULED_OUT / 2 * self.variance:
            return None
        # From another starting order a FIFO misses less than its formula says, so any clear excess over LRU counts.
        excess, error = -lru @ (fifo - lru) / apart, math.sqrt(self.variance / apart)
        return "fifo" if excess > np.clip(4 * error, 0.15, 0.5) else "lru"
