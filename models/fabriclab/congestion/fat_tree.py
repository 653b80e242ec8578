"""Flow completion times in a three-tier fat tree, under a workload or a list of flows."""

from collections.abc import Iterable, Mapping

import numpy as np
import pandas as pd
import sympy as sp

from fabriclab.congestion import base
from fabriclab.congestion.base import HUNDRED_GIGABIT, CongestionModel
from fabriclab.congestion.formulas import fat_tree as f
from fabriclab.congestion.formulas.links import B, H, K_max, T
from fabriclab.congestion.inputs import flow_tables, workloads
from fabriclab.congestion.inputs.settings import RESERVE, SHARE
from fabriclab.congestion.simulator import fat_tree as simulator
from fabriclab.congestion.solvers import slowdown
from fabriclab.core.errors import FabriclabError, located
from fabriclab.core.fields import choice, number, table
from fabriclab.core.formulas import Formula, Solved
from fabriclab.core.parameters import Numeric
from fabriclab.core.pointwise import POINT, at_points
from fabriclab.core.simulation import Plan, Run
from fabriclab.core.traits import Evidence, Fitting, Metric


class FatTreeFlows(CongestionModel):
    """How much slower flows are in a loaded three-tier fat tree than in an empty one."""

    radix: Numeric = number(
        4, "Ports of a switch; there are radix^3 / 4 hosts", f.k, whole=True, at_least=2, at_most=128, span=(4, 16)
    )
    workload: workloads.Workload = choice(
        "fb_hadoop", "The distribution of flow sizes", workloads.NAMED, workloads.load_sizes
    )
    load: Numeric = number(
        0.5, "Payload that a host offers, as a share of its link", f.x, positive=True, at_most=1, span=(0.05, 0.8)
    )
    duration: Numeric | None = number(
        None,
        "For how long flows arrive; by default enough for 5000 flows or 1.5 GB, but at least 1 ms at 100 Gb/s",
        f.t_run,
        "s",
        positive=True,
        at_most=1e3,
        span=(1e-4, 0.1),
    )
    flows: pd.DataFrame | None = table(
        None, "Flows to replay, in place of workload, load and duration", workloads.load_flows
    )

    metrics = (
        Metric("mean_slowdown", "A flow's completion time over that on an empty network", f.s_mean, tolerance=0.3),
        Metric("p95_slowdown", "95th percentile of the slowdown", f.s_95, tolerance=0.4),
        Metric("p99_slowdown", "99th percentile of the slowdown", f.s_99, tolerance=0.4),
        Metric("pauses", "PFC pause frames received", f.pauses, tolerance=0.5, negligible=10),
        Metric(
            "utilisation",
            "Utilisation of the hosts' links while flows arrive, with headers and ACKs",
            f.U,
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
        return workloads.LONGEST_PATH

    def most_ports(self) -> Numeric:
        return self.radix

    def givens(self) -> dict[sp.Symbol, Numeric]:
        offered, hosts = self.load * self.link_rate, self.radix**3 / 4
        enough = min(5000 * workloads.mean_size(self.workload), 1.5e9) / (offered * hosts)
        return {f.t_run: np.maximum(enough, 1e-3 * HUNDRED_GIGABIT / self.link_rate)} | super().givens()

    def check(self) -> None:
        super().check()
        if np.any(np.mod(self.radix, 2)):
            raise FabriclabError("radix must be even, since half of a switch's ports lead up")
        if self.flows is not None:
            with located("flows"):
                workloads.check_flows(self.flows, int(np.min(self.radix)))

    def formulas(self) -> Iterable[Formula]:
        estimate = at_points(self, FatTreeFlows._estimate)
        draws_routes = self.flows is not None and not workloads.names_its_routes(self.flows)

        yield Solved(
            f.s_mean,
            f.MEAN,
            "The mean over the flows, of which the share $p_i$ have the slowdown $s_i$",
            solver=estimate("mean_slowdown"),
            inputs=[POINT],
            steps=f.PER_FLOW,
            sampled=draws_routes,
        )
        for symbol, tail, name in [(f.s_95, f.TAIL_95, "p95_slowdown"), (f.s_99, f.TAIL_99, "p99_slowdown")]:
            meaning = "A percentile, from the tail $Q$ of each flow's gamma distribution"
            yield Solved(symbol, tail, meaning, solver=estimate(name), inputs=[POINT], sampled=draws_routes)
        yield f.NO_PAUSES
        yield Solved(
            f.U,
            (),
            "This is the load with its headers and ACKs, less the work that is still to do when the arrivals end",
            solver=estimate("utilisation"),
            inputs=[POINT],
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
        usual_queue = given[K_max] if self._scheme.feedback == "ecn" else 2 * self.link_rate * given[T]
        shared = given[B] - self.radix * (given[H] + RESERVE)
        yield usual_queue > shared / (SHARE + 1), "with this buffer PFC is likely, and the estimate ignores it"

    def tabulate(self) -> dict[str, pd.DataFrame]:
        flows = self._estimate().flows
        tables = {"by_size": flow_tables.by_size(flows, slowdown.quantile)}
        if self.flows is not None:
            times = flows["ideal_time"] * flows["slowdown"]
            tables["flows"] = flow_tables.per_flow(self.flows, flows["ideal_time"], times)
        return tables

    def plan(self, length: int | None) -> Plan:
        if length is not None:
            raise FabriclabError("length: set duration for a longer run, or replications for a narrower interval")
        return simulator.plan(self._settings(), self._tree())

    def play(self, run: Run) -> Mapping[str, float]:
        return simulator.play(run, self._settings(), self._tree())

    def _estimate(self) -> slowdown.Estimate:
        return slowdown.estimate(self._settings(), self._tree())

    def _tree(self) -> workloads.Tree:
        duration = float(self.givens()[f.t_run])
        return workloads.Tree(float(self.radix), self.workload, float(self.load), duration, self.flows)
