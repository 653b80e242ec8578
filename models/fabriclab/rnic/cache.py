"""A NIC keeps the state of a few connections on chip, and must fetch that of any other from the host."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from fabriclab.core.errors import FabriclabError
from fabriclab.core.formulas import Formula
from fabriclab.core.model import Model
from fabriclab.core.parameters import Numeric, choice, number, table
from fabriclab.core.simulation import Plan, Run
from fabriclab.core.traits import Evidence, Fitting, Metric
from fabriclab.rnic import cache_formulas, simulator
from fabriclab.rnic.cache_formulas import C, N, alpha, h, m, w
from fabriclab.rnic.trace import Trace, load_trace


def guess_capacity(rows: pd.DataFrame) -> Sequence[float]:
    """The knee may lie anywhere among the measured connection counts, or just outside them."""
    return list(np.geomspace(rows["connections"].min() / 2, rows["connections"].max() * 1.1, 9))


class ConnectionCache(Model):
    """How often a NIC's on-chip cache of connection state misses."""

    connections: Numeric = number(4096, "Active connections (queue pairs)", N, whole=True, at_least=1, at_most=4e9)
    capacity: Numeric = number(1024, "Entries in the cache", C, whole=True, at_least=1, at_most=2e9)
    ways: Numeric = number(
        math.inf,
        "Entries in a set; full is fully associative",
        w,
        whole=True,
        at_least=1,
        infinite="full",
        span=(1, 64),
    )
    indexing: str = choice("hashed", "How a connection's id picks its set", ["hashed", "modulo"])
    policy: str = choice("lru", "Which entry of a full set is evicted", ["lru", "fifo", "random"])
    access: str = choice("uniform", "Which connection sends next", ["uniform", "zipf", "round_robin"])
    zipf_alpha: Numeric = number(
        0.9, "Under zipf access, the i-th connection has the weight i^-alpha", alpha, at_most=10, span=(0, 2)
    )
    trace: Any = table(None, "Connection ids to replay, in place of connections and access", load_trace)

    metrics: ClassVar[Sequence[Metric]] = (
        Metric("miss_ratio", "Share of lookups that miss", m, negligible=0.005, share=True),
        Metric("hit_ratio", "Share of lookups that hit", h, negligible=0.005, share=True, higher_is_better=True),
    )
    assumptions: ClassVar[Sequence[str]] = (
        "Each connection needs one entry, and a miss always brings it in.",
        "Under uniform and zipf access, requests are independent. A lower id is more popular.",
        "With hashed sets the ratios are means over all hashes; one NIC has one hash.",
        "Patterns are measured in the steady state, and a trace from an empty cache.",
    )
    evidence = Evidence(
        "outside simulator",
        "Fully associative caches match libcachesim 0.3.5. Sets are checked against our own simulation.",
    )
    fitting = Fitting(
        free=["capacity"],
        needs=["connections"],
        guess=lambda rows: {"capacity": guess_capacity(rows)},
        candidates={"ways": [math.inf, 4, 2, 1]},
    )

    def formulas(self) -> Iterable[Formula]:
        if self.trace is not None:
            return cache_formulas.for_trace(Trace.of(self.trace), self.indexing == "hashed")
        return cache_formulas.for_pattern(self.access, self.policy, self.indexing == "hashed")

    def caveats(self) -> Iterable[tuple[Numeric, str]]:
        in_sets, room = self.ways < self.capacity, np.minimum(self.ways, self.capacity)
        if self.indexing == "modulo":
            yield in_sets & (self.capacity % room != 0), "the ways do not divide the capacity; the rest is unused"
        if self.trace is not None:
            yield self.policy != "lru" and room > 1, "the closed form for a trace is LRU's; simulate for this policy"
        elif self.access == "zipf":
            few_ways = (self.policy == "lru" and self.indexing == "modulo") & (room > 1) & (room < 4)
            yield few_ways | (self.capacity < 16), "with so few entries, the closed form may be off by 0.01"

    def miss_curve(self) -> pd.DataFrame:
        """Fully associative LRU's ratios for the trace at every capacity, from one pass."""
        if self.trace is None:
            raise FabriclabError("a miss curve needs a trace; for a pattern, give an array of capacities")
        hits = Trace.of(self.trace).hit_ratios
        return pd.DataFrame({"capacity": np.arange(1, len(hits)), "miss_ratio": 1 - hits[1:], "hit_ratio": hits[1:]})

    def tabulate(self) -> dict[str, pd.DataFrame]:
        return {} if self.trace is None else {"miss_curve": self.miss_curve()}

    def plan(self, length: int | None) -> Plan:
        return simulator.plan(self, length)

    def play(self, run: Run) -> Mapping[str, float]:
        return simulator.play_cache(self, run)
