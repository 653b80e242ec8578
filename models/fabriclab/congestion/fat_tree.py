"""Flow completion times in a three-tier fat tree, under a workload or a list of flows."""

from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
import sympy as sp

from fabriclab.congestion import base
from fabriclab.congestion.base import HUNDRED_GIGABIT, KNOBS, CongestionModel
from fabriclab.congestion.inputs import workloads
from fabriclab.congestion.inputs.settings import HEADER, PAYLOAD, RESERVE, SHARE, Settings
from fabriclab.congestion.simulator import PICO, Flows, Network, packet_hops
from fabriclab.congestion.solvers import slowdown
from fabriclab.core.errors import FabriclabError, located
from fabriclab.core.formulas import Formula, Solved
from fabriclab.core.parameters import Numeric, choice, number, table
from fabriclab.core.simulation import Plan, Run
from fabriclab.core.traits import Evidence, Fitting, Metric

k, x, t_run, s_mean, s_95, s_99, pauses, U, i, N = sp.symbols("k x t_run s_mean s_95 s_99 n_pause U i N")
_each, _tail = sp.IndexedBase("s"), sp.Function("Q")
_SHARES = (np.arange(600) + 0.5) / 600
_PERCENTILES = {s_95: 0.95, s_99: 0.99}
_EQUATIONS = {
    s_mean: [sp.Eq(s_mean, sp.Sum(_each[i], (i, 1, N)) / N)],
    U: [sp.Eq(U, x * (base.L + base.A) / PAYLOAD * t_run / (t_run + sp.Symbol("t_owed")))],
    **{
        each: [sp.Eq(sp.Sum(_tail(i, each), (i, 1, N)) / N, round(1 - share, 2))]
        for each, share in _PERCENTILES.items()
    },
}


def _arrival_span(flows: pd.DataFrame, rate: float) -> float:
    """The time over which flows arrive, or that which the busiest host needs to send its own, if that is longer."""
    return max(np.ptp(flows["start"]), flows.groupby("src")["size"].sum().max() / rate)


class FatTreeFlows(CongestionModel):
    """How much slower flows are in a loaded three-tier fat tree than in an empty one."""

    radix: Numeric = number(
        4, "Ports of a switch; there are radix^3 / 4 hosts", k, whole=True, at_least=2, at_most=128, span=(4, 16)
    )
    workload: Any = choice("fb_hadoop", "The distribution of flow sizes", workloads.NAMED, workloads.load_sizes)
    load: Numeric = number(
        0.5, "Payload that a host offers, as a share of its link", x, positive=True, at_most=1, span=(0.05, 0.8)
    )
    duration: Numeric = number(
        None,
        "For how long flows arrive; none is 5000 flows or 1.5 GB, but at least 1 ms at 100 Gb/s",
        t_run,
        "s",
        positive=True,
        at_most=1e3,
        span=(1e-4, 0.1),
    )
    flows: Any = table(None, "Flows to replay, in place of workload, load and duration", workloads.load_flows)

    metrics = (
        Metric("mean_slowdown", "A flow's completion time over that on an empty network", s_mean, tolerance=0.3),
        Metric("p95_slowdown", "Its 95th percentile", s_95, tolerance=0.4),
        Metric("p99_slowdown", "Its 99th percentile", s_99, tolerance=0.4),
        Metric("pauses", "PFC pause frames received", pauses, tolerance=0.5, negligible=10),
        Metric(
            "utilisation",
            "Of the hosts' links while flows arrive, with headers and ACKs",
            U,
            tolerance=0.25,
            share=True,
        ),
    )
    assumptions = (
        *base.ASSUMPTIONS,
        "Flows arrive at random, between any two hosts, and keep one path, which their ACKs retrace.",
        "The simulation starts empty and follows every flow to its end. The estimate "
        "takes links to be independent, and knows nothing of PFC.",
    )
    evidence = Evidence(
        "outside simulator", f"The simulator replays the HPCC authors' ns-3 for DCQCN and HPCC. {base.NO_OUTSIDE_TABLE}"
    )
    usual_axis = "load"
    fitting = Fitting(free=["load"], guess=lambda rows: {"load": [0.1, 0.3, 0.5, 0.7]})

    def longest_path(self) -> Numeric:
        return 6

    def most_ports(self) -> Numeric:
        return self.radix

    def givens(self) -> dict[sp.Symbol, Numeric]:
        offered, hosts = self.load * self.link_rate, self.radix**3 / 4
        enough = min(5000 * workloads.mean_size(self.workload), 1.5e9) / (offered * hosts)
        return {t_run: np.maximum(enough, 1e-3 * HUNDRED_GIGABIT / self.link_rate)} | super().givens()

    def check(self) -> None:
        super().check()
        if np.any(np.mod(self.radix, 2)):
            raise FabriclabError("radix must be even, since half of a switch's ports lead up")
        if self.flows is not None:
            with located("flows"):
                workloads.check_flows(self.flows, int(np.min(self.radix)))

    def formulas(self) -> Iterable[Formula]:
        estimate = cache(self._estimate)

        def solved(symbol: sp.Symbol, meaning: str, measure: Any, steps: Any = ()) -> Solved:
            solver = self._pointwise(lambda *inputs: measure(estimate(*inputs)))
            return Solved(symbol, _EQUATIONS[symbol], meaning, solver, [*KNOBS, k, x, t_run], steps)

        yield solved(
            s_mean,
            "The mean over flows",
            lambda each: np.average(each["slowdown"], weights=each["weight"]),
            slowdown.PER_FLOW,
        )
        for symbol, share in _PERCENTILES.items():
            yield solved(
                symbol, "From each flow's gamma tail $Q$", lambda each, share=share: slowdown.quantile(each, share)
            )
        yield Formula(pauses, 0, "The estimate has no PFC")
        yield solved(
            U,
            "A host's link carries its packets, and as many ACKs, less the work that is owed at the end",
            lambda each: each.attrs["utilisation"],
        )

    def caveats(self) -> Iterable[tuple[Numeric, str]]:
        yield from super().caveats()
        given = self.givens()
        yield (
            True,
            "a rough estimate: the mean is typically off by a tenth, and a percentile by a fifth or up to twofold",
        )
        if self.flows is None:
            yield self.load > 0.7, "above a load of 0.7 the slowdown grows with the duration; simulate"
        usual_queue = given[base.K_max] if self._scheme.feedback == "ecn" else 2 * self.link_rate * given[base.T]
        shared = given[base.B] - self.radix * (given[base.H] + RESERVE)
        yield usual_queue > shared / (SHARE + 1), "with this buffer PFC is likely, and the estimate ignores it"

    def tabulate(self) -> dict[str, pd.DataFrame]:
        flows = self._estimate(self._settings(), self.radix, self.load, self.givens()[t_run])
        tables = {"by_size": slowdown.by_size(flows, slowdown.quantile)}
        if self.flows is not None:
            tables["flows"] = _per_flow(self.flows, flows["ideal_time"], flows["ideal_time"] * flows["slowdown"])
        return tables

    def _estimate(self, settings: Settings, radix: float, load: float, span: float) -> pd.DataFrame:
        wire, half = (PAYLOAD + settings.header + settings.ack) / PAYLOAD, radix / 2
        if self.flows is None:
            # A flow stays under its edge switch, stays in its pod, or leaves it.
            classes = np.array([half - 1, half**2 - half, (radix - 1) * half**2]) / (radix * half**2 - 1)
            edge, core = 1 - classes[0], classes[2]
            paths = [[1, 1, *[np.nan] * 4], [1, edge, edge, 1, np.nan, np.nan], [1, edge, core, core, edge, 1]]
            loads, sizes = (
                np.repeat(paths, len(_SHARES), axis=0) * load * wire,
                np.tile(workloads.sizes_at(self.workload, _SHARES), 3),
            )
            others = np.array([0, *[1 - 1 / half] * 2, *[1 - 1 / radix] * 3]) * np.ones_like(loads)
            weights = np.repeat(classes, len(_SHARES))
        else:
            sizes, weights = self.flows["size"].to_numpy(), np.ones(len(self.flows))
            capacity = settings.link_rate * (span := _arrival_span(self.flows, settings.link_rate))
            load = sizes.sum() / capacity / (radix * half**2)
            loads, others = _listed_loads(
                workloads.routes(self.flows, int(radix), np.random.default_rng(0)), sizes * wire / capacity
            )
        # A run that starts empty still owes some work when its arrivals end, so its links carry less than is offered.
        owed = weights @ sizes.astype(float) ** 2 / (2 * weights @ sizes) * (1 + 1 / (1 - min(load, slowdown.BUSIEST)))
        carried = 1 / (1 + owed / (settings.link_rate * span))
        flows = slowdown.estimate(settings, sizes, loads * carried, others, weights)
        flows.attrs["utilisation"] = min(1.0, load * wire * carried)
        return flows

    def _arrivals(self) -> tuple[float, float]:
        """Flows a second from each host, and for how long."""
        return self.load * self.link_rate / workloads.mean_size(self.workload), self.givens()[t_run]

    def plan(self, length: int | None) -> Plan:
        if length is not None:
            raise FabriclabError("length: set duration for a longer run, or replications for a narrower interval")
        hosts = self.radix**3 / 4
        if self.flows is None:
            rate, duration = self._arrivals()
            count, replications = hosts * rate * duration, 4
            hops = count * packet_hops(workloads.sizes_at(self.workload, _SHARES), 6) / len(_SHARES)
        else:
            count, hops = len(self.flows), packet_hops(self.flows["size"], 6)
            routed = {"agg_choice", "core_choice"} <= set(self.flows)
            replications = min(4, self._replications) if routed else 4
        in_flight = min(hops / 12, hosts * 50 * self.link_rate * self.link_delay / PAYLOAD)
        return Plan(1, hops, 1200 * count + 400 * in_flight, replications)

    def play(self, run: Run) -> Mapping[str, float]:
        settings, hosts = self._settings(), self.radix**3 // 4
        flows = (
            workloads.drawn(self.workload, self.radix, *self._arrivals(), run.rng) if self.flows is None else self.flows
        )
        nodes, order = (
            workloads.routes(flows, self.radix, run.rng),
            np.argsort(flows["start"].to_numpy(), kind="stable"),
        )
        sizes, starts = flows["size"].to_numpy(), flows["start"].to_numpy() - flows["start"].min()
        network = Network(settings, Flows(starts[order], sizes[order], nodes[order], hosts), self.radix, run)

        network.run_until(span := _arrival_span(flows, self.link_rate))
        capacity = (PAYLOAD + settings.header) / network.state["full_time"] * PICO
        utilisation = network.ports["bytes"][network.ports["switch"] == 0].sum() / (hosts * capacity * span)
        times = network.finish()[np.argsort(order)]

        links = np.count_nonzero(nodes >= 0, axis=1) - 1
        ideal = (
            links * (2 * self.link_delay + PAYLOAD / self.link_rate)
            + (sizes + HEADER * np.ceil(sizes / PAYLOAD)) / self.link_rate
        )
        run.tables["flows"] = results = _per_flow(flows, ideal, times)
        run.tables["by_size"] = slowdown.by_size(
            results.assign(weight=1), lambda part, share: part["slowdown"].quantile(share)
        )
        p95, p99 = results["slowdown"].quantile([0.95, 0.99])
        return {
            "mean_slowdown": results["slowdown"].mean(),
            "p95_slowdown": p95,
            "p99_slowdown": p99,
            "pauses": float(network.state["pauses"]),
            "utilisation": min(1.0, utilisation),
        }


def _per_flow(flows: pd.DataFrame, ideal: Any, times: Any) -> pd.DataFrame:
    ideal = flows["ideal_ns"] * 1e-9 if "ideal_ns" in flows else ideal
    return flows.drop(columns="line", errors="ignore").assign(
        ideal_time=ideal, completion_time=times, slowdown=np.maximum(1, times / ideal)
    )


def _listed_loads(nodes: Any, offered: Any) -> tuple[Any, Any]:
    """For each link of each flow: the load of the other flows, and the share of that which comes in by another port."""
    used, count = nodes[:, 1:] >= 0, nodes.max() + 2
    links = (nodes[:, :-1] + 1) * count + nodes[:, 1:] + 1
    turns = links * count + np.column_stack([np.zeros(len(nodes), int), nodes[:, :-2] + 1])

    def total(keys: Any) -> Any:
        which = np.unique(keys, return_inverse=True)[1].reshape(keys.shape)
        return np.bincount(which.ravel(), (offered[:, None] * used).ravel())[which]

    on_link = total(links)
    loads = np.maximum(on_link - offered[:, None], 0)
    others = (on_link - total(turns)) / np.maximum(loads, 1e-12)
    return np.where(used, loads, np.nan), np.where(used, others, 0).clip(0, 1)
