"""The best clock for every launch, for a fixed order of kernels on each GPU.

The core finds the least of energy plus a price on time. On one GPU that is a shortest path. On several, the time is a
maximum over paths: a mixture of paths splits the problem by GPU and bounds it from below, and an integer program closes
the gap if the graph is small. The least product of energy and time is the least such sum at the right price.
"""

import itertools
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fabriclab.core.parameters import Numeric
from fabriclab.energy.inputs.programs import Graph

EXACT_UP_TO = 16  # launches, on several GPUs
_ROUNDS = 200
_PRICES = 40
_CLOSE = 1e-9
_TIE = 1e-7  # the weight of energy when time is the objective, to choose among equally quick plans


class Machine(NamedTuple):
    switch_time: float
    switch_energy: float
    idle_power: float
    hidden: bool  # whether a change overlaps communication and waiting


class Outcome(NamedTuple):
    clocks: Numeric  # for each launch, a position among the candidates
    changes: Numeric  # whether the clock changes before it
    ends: Numeric
    path: Numeric
    time: float
    energy: float

    def value(self, objective: str) -> float:
        return self.time * self.energy if objective == "product" else getattr(self, objective)


@dataclass(frozen=True, eq=False)
class Problem:
    """`times` and `energies` have a row a launch, and a column a clock."""

    graph: Graph
    times: Numeric
    energies: Numeric
    machine: Machine

    @cached_property
    def gpus(self) -> int:
        return int(np.sum(self.graph.previous < 0))

    @cached_property
    def _above_idle(self) -> Numeric:
        """A GPU draws its idle power throughout, so the energy is a sum of these, the changes' and a price on time."""
        return self.energies - self.machine.idle_power * self.times

    def outcome(self, clocks: Numeric) -> Outcome:
        from fabriclab.energy.kernels import schedule

        previous, at = self.graph.previous, (np.arange(len(clocks)), clocks)
        changes = (previous >= 0) & (clocks != clocks[previous])
        ends, path = schedule(self.graph, self.times[at], changes * self.machine.switch_time, self.machine.hidden)
        energy = self._above_idle[at].sum() + changes.sum() * self.machine.switch_energy
        return Outcome(
            clocks, changes, ends, path, ends.max(), energy + self.gpus * self.machine.idle_power * ends.max()
        )

    def one_clock(self, objective: str) -> Outcome:
        count, clocks = self.times.shape
        return min((self.outcome(np.full(count, at)) for at in range(clocks)), key=lambda each: each.value(objective))

    def own_clocks(self, objective: str) -> Outcome:
        """Each kernel's best, as if it ran alone."""
        values = {"energy": self.energies, "time": self.times, "product": self.energies * self.times}
        return self.outcome(values[objective].argmin(axis=1))

    def phases(self, objective: str) -> tuple[Outcome, float]:
        """The best plan found, and a value of the objective that none can beat."""
        simple = [self.one_clock(objective), self.own_clocks(objective)]
        if objective == "product":
            return self._least_product(simple)
        if objective == "energy":
            return self._least_sum(0, simple)
        best, least = self._least_sum(price := simple[0].energy / simple[0].time / _TIE, simple)
        return best, (least - best.energy) / price

    def _least_product(self, plans: list[Outcome]) -> tuple[Outcome, float]:
        """Each price's least sum is a line below all plans. Cut the corner of least product until it is a plan."""
        prices = plans[0].energy / plans[0].time * np.array([0, 1, 1e3])
        sums: list[float] = []
        for _ in range(_PRICES):
            for price in prices[len(sums) :]:
                plan, least = self._least_sum(price, plans)
                plans.append(plan)
                sums.append(least)
            time, energy = self._least_corner(prices, np.array(sums))
            best = min(plans, key=lambda each: each.value("product"))
            # Unless the sums are exact, the corner stays; and the product is so flat that a near price adds nothing.
            is_exact = self.gpus == 1 or len(self.times) <= EXACT_UP_TO
            settled = np.isclose(prices, energy / time, rtol=_CLOSE if is_exact else 0.03, atol=0).any()
            if settled or best.value("product") <= time * energy * (1 + _CLOSE):
                break
            prices = np.append(prices, energy / time)
        return best, time * energy

    def _least_corner(self, prices: Numeric, sums: Numeric) -> tuple[float, float]:
        from fabriclab.energy.kernels import schedule

        quickest = schedule(self.graph, self.times.min(axis=1), np.zeros(len(self.times)), self.machine.hidden)[0].max()
        one, other = np.triu_indices(len(prices), 1)
        times = np.maximum(quickest, [quickest, *(sums[one] - sums[other]) / (prices[one] - prices[other])])
        energies = np.max(sums - prices * times[:, None], axis=1)
        return times[at := np.argmin(times * energies)], energies[at]

    def _least_sum(self, price: float, known: list[Outcome]) -> tuple[Outcome, float]:
        """The plan of least energy + price * time, and a bound on that sum."""
        from fabriclab.energy.kernels import cheapest_clocks

        def cost(plan: Outcome) -> float:
            return plan.energy + price * plan.time

        talk, rate = self.graph.communication, price + self.gpus * self.machine.idle_power
        delay = np.maximum(self.machine.switch_time - talk * self.machine.hidden, 0)
        # The share of the mixture that passes through each launch, and that is held up by a change before it.
        through, held = np.full((2, len(talk)), 1 / self.gpus)
        best, bound = min(known, key=cost), -np.inf
        for turn in range(_ROUNDS):
            costs = self._above_idle + (rate * through)[:, None] * self.times
            clocks, least = cheapest_clocks(
                self.graph.previous, costs, self.machine.switch_energy + rate * held * delay
            )
            plan = self.outcome(clocks)
            best, bound = min(best, plan, key=cost), max(bound, least + rate * through @ talk)
            if cost(best) - bound <= _CLOSE * cost(best):
                return best, cost(best)
            step = 1 / (turn + 4)
            through += step * ((plan.path > 0) - through)
            held += step * ((plan.path == 1 if self.machine.hidden else plan.path > 0) - held)
        if len(talk) <= EXACT_UP_TO and (exact := self._integer_program(rate, best)):
            return (best := min(best, exact, key=cost)), cost(best)
        return best, bound

    def _integer_program(self, rate: float, near: Outcome) -> Outcome | None:
        """Variables: whether a launch has each clock, whether it follows a change, its end, and the last end."""
        from scipy.optimize import Bounds, LinearConstraint, milp

        count, clocks = self.times.shape
        unit = near.time  # the solver's tolerances are absolute
        variables = np.eye(count * (clocks + 2) + 1)
        has = variables[: count * clocks].reshape(count, clocks, -1)
        changes, ends, last = variables[-2 * count - 1 : -count - 1], variables[-count - 1 : -1], variables[-1]
        rows = []  # each a sum of variables, and its least value
        for at, before in enumerate(self.graph.previous):
            start, talk = ends[at] - self.times[at] / unit @ has[at], self.graph.communication[at] / unit
            switch = self.machine.switch_time / unit * changes[at]
            rows += [(last - ends[at], 0), (start, talk)]
            for other in [*self.graph.waits_for(at), *[before] * int(before >= 0)]:
                rows.append((start - ends[other] - switch * (not self.machine.hidden), talk))
            if before >= 0:
                rows.append((start - ends[before] - switch, 0))
                rows += zip(changes[at] - has[at] + has[before], itertools.repeat(0))
        costs = (
            np.tensordot(self._above_idle, has) + self.machine.switch_energy * changes.sum(axis=0) + rate * unit * last
        )
        sums, least = map(np.array, zip(*rows, strict=True))
        found = milp(
            costs * 1e6 / (near.energy + rate * near.time),
            integrality=has.sum(axis=(0, 1)),
            bounds=Bounds(0, np.inf),
            constraints=[LinearConstraint(sums, least), LinearConstraint(has.sum(axis=1), 1, 1)],
            # With presolve it is slower, and now and then prints a line to standard output.
            options={"presolve": False, "mip_rel_gap": 0, "node_limit": 10_000},
        )
        return self.outcome((has @ found.x).argmax(axis=1)) if found.success else None
