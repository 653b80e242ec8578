"""A burst's closed form: the pace that the mesh can keep, and the slower one that it falls to when overdriven."""

from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np
import sympy as sp

from fabriclab.core.formulas import Formula, Solved, equation
from fabriclab.mesh.base import CHIP, k_x, k_y, lone_packet, radius
from fabriclab.mesh.formulas.channel import UNBLOCKED, B, L, S_src, V, s0
from fabriclab.mesh.inputs.controller import PROBE_EVERY
from fabriclab.mesh.inputs.grid import EAST, LOCAL, NORTH, SOUTH, WEST
from fabriclab.mesh.inputs.traffic import Traffic
from fabriclab.mesh.solvers import flows, recurrence

n_step, stride, used, best, n, T_link, T_far, T = sp.symbols("n_step s s_used s^* n T_link T_far T")
F, F_jam, H_far, inputs, g, chi, x_sat = sp.symbols("F_max F_jam H_far n_in g chi x_sat")
sigma, sigma_sat, sigma_paced, sigma_jam, late, queueing = sp.symbols("sigma sigma_sat sigma_paced sigma_jam E q")
T_99, stalls, peak = sp.symbols("T_99 T_stall Q")
flow = sp.IndexedBase("F")
c, x, y, xy, j = sp.symbols("c x y xy j")
largest, hops, utilisation, count = sp.symbols("max H rho count", cls=sp.Function)
SLACK = sp.Rational(1, 1000)  # the saturation load is a root, found to a tolerance


class Shape(NamedTuple):
    """What the burst's formulas need to know of a pattern."""

    busiest: float
    jammed: float
    farthest: float
    inputs: float
    is_permutation: float
    weaves: float


@lru_cache(1024)
def shape(traffic: Traffic) -> Shape:
    loads, turns = flows.loads(traffic), flows.turns(traffic)
    along_x, along_y = loads[..., [EAST, WEST]].max(), loads[..., [NORTH, SOUTH, LOCAL]].max()
    turning = turns[..., [EAST, WEST], NORTH:].max()
    weaves = any(
        np.any((through > 0) & (through < 0.999 * loads[..., way]) & (through < 0.999 * entering))
        for way in (EAST, WEST, NORTH, SOUTH)
        for through, entering in [(turns[..., way ^ 1, way], turns[..., way ^ 1, :].sum(axis=2))]
    )
    takes_turns = turning and loads.max() > 2  # two flows on a link fall into step instead
    jammed = max(loads.max(), along_x + along_y - turning * (not weaves)) if takes_turns else loads.max()
    inputs = np.count_nonzero(turns.any(axis=3), axis=2).max()
    return Shape(loads.max(), jammed, traffic.farthest, inputs, traffic.is_permutation, weaves)


def unicast(pointwise: Callable[[Any], Any]) -> list[Formula]:
    def of_pattern(symbol: sp.Symbol, value: Any, meaning: str, name: str) -> Solved:
        solver = pointwise(lambda _, traffic: getattr(shape(traffic), name))
        return Solved(symbol, equation(symbol, value), meaning, solver, CHIP)

    return [
        Formula(n, n_step, "The packets that a core sends"),
        of_pattern(F, largest(flow[c]), "The most sources' worth of traffic on any channel", "busiest"),
        of_pattern(
            F_jam,
            flow[x] + flow[y] - (1 - chi) * flow[xy],
            "In a jam the busiest row and column links take turns, if they carry more than two flows",
            "jammed",
        ),
        of_pattern(H_far, largest(hops(j)), "The most hops of any flow", "farthest"),
        of_pattern(inputs, largest(count(j)), "The most inputs in use at any router", "inputs"),
        of_pattern(
            g,
            count(sp.Symbol("permutation")),
            "1 if each source has one destination, and otherwise 0",
            "is_permutation",
        ),
        of_pattern(
            chi, count(sp.Symbol("weaving")), "1 if flows join a line at a router where others leave it", "weaves"
        ),
        Solved(
            x_sat,
            [sp.Eq(largest(utilisation(x_sat)), 1)],
            "The saturation load of steady traffic, from `Mesh`",
            pointwise(recurrence.saturation_load),
            CHIP,
        ),
        Formula(sigma_sat, sp.Max(sigma, L / x_sat), "The pace at which packets that come at random saturate the mesh"),
        Formula(
            sigma_paced,
            sp.Max(S_src, sigma + sp.Max(1 - 1 / L, chi / 8) * (sigma_sat - sigma)),
            "A permutation's spaced wavelets can fill a link, unless they weave. Longer packets block each other",
            where=g > 0,
        ),
        Formula(sigma_paced, sigma_sat, "Other patterns collide however they are spaced"),
        Formula(sigma_jam, sp.Max(sigma_paced, g * F_jam * s0), "The pace when cores send faster than that"),
    ]


def _along(size: sp.Symbol) -> sp.Expr:
    return sp.Min(2 * radius, size - 1)


EXCHANGE = [
    Formula(
        n,
        n_step * (2 + _along(k_x)),
        "A core sends its own packets along the row, and then its row segment along the column",
    ),
    Formula(
        F,
        n_step * (sp.Max(1, _along(k_x)) + (1 + _along(k_x)) * sp.Max(1, _along(k_y))) / n,
        "The busiest channel is a sink, which takes a copy from each core within the radius",
    ),
    Formula(H_far, sp.Min(radius, k_x - 1) + sp.Min(radius, k_y - 1) + 1, "The two stages' hops"),
    Formula(inputs, 3, "A router hears from both sides, and from its core"),
    Formula(g, 1, "It is as regular as a permutation"),
    Formula(sigma_paced, sigma, "The sinks set the pace"),
    Formula(
        sigma_jam,
        sigma + (sp.Min(radius, sp.Max(k_x, k_y) / 2) - 1) * s0,
        "In a jam, a flit's branches are seldom free at once",
    ),
]


def pace(spacing: sp.Expr) -> sp.Expr:
    return sp.Piecewise((spacing, spacing >= sigma_paced - SLACK), (sigma_jam, True))


def finish(spacing: sp.Expr) -> sp.Expr:
    unlucky = (1 - g) * s0 * sp.sqrt(F * (n - 1)) * (sigma_jam / pace(spacing)) ** 2
    return sp.Max((n - 1) * pace(spacing) + T_far + unlucky, T_link + lone_packet(0) - s0)


@cache
def common(injection: str) -> list[Formula]:
    if injection == "adaptive":
        probe = sp.Max(1, sp.floor(4 * used / 5))
        settled = Formula(
            T,
            ((PROBE_EVERY - 1) * finish(used) + finish(probe)) / PROBE_EVERY,
            f"The controller holds the best stride, but for one step in {PROBE_EVERY} at a shorter one",
        )
    else:
        settled = Formula(
            T,
            finish(used),
            "The last packet leaves after $n - 1$ gaps, and crosses the mesh. Chance adds a standard deviation of load",
        )
    return [
        *UNBLOCKED,
        Formula(sigma, F * s0, "The busiest channel allows a core one packet in this many cycles"),
        Formula(T_link, n * sigma, "The link bound: no stride can beat the busiest channel"),
        Formula(T_far, lone_packet(H_far), "The longest flight at zero load"),
        Formula(
            best,
            sp.ceiling(sigma_paced - SLACK),
            "The best stride is the shortest that causes no jam",
            where=sp.ceiling(sigma_paced - SLACK) < sigma_jam - SLACK,
        ),
        Formula(best, 1, "Pacing gains nothing here"),
        Formula(used, stride, "The stride in use")
        if injection == "static"
        else Formula(used, best, "The stride in use"),
        settled,
        Formula(
            late,
            (n - 1) * (pace(used) - sp.Min(pace(used), sp.Max(used, S_src))),
            "How far the last core falls behind its stride",
        ),
        Formula(
            queueing, sp.Max(0, sigma_jam - sp.Max(s0, S_src)), "The part of a jammed pace that is due to other cores"
        ),
        Formula(
            stalls,
            n * (S_src - L) + sp.Max(0, late - V * B / L * queueing) * (1 - g * (1 - 1 / F) / 2),
            "Cores stall once the buffers are full. In a permutation they finish in turn, so the mean is half",
        ),
        Formula(
            T_99,
            T_far
            + sp.Max(0, sigma - s0) / 2
            + sp.Min(late * (1 - g / 2), V * B / L * H_far * pace(used)) * sp.Min(1, 2 * queueing / s0),
            "A packet meets the others of its round, and in a jam it waits behind full buffers",
        ),
        Formula(
            peak,
            sp.Min(
                inputs * V * B,
                inputs * (1 + (L - 1) / 2 * sp.Min(1, sp.Max(0, F - 1))) + late * L * queueing / pace(used) ** 2,
            ),
            "The backlog fills a router's inputs",
        ),
    ]
