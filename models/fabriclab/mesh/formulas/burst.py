"""A burst's formulas: the pace that the mesh can keep, and the slower one that it falls to when overdriven.

A pace is the number of cycles between one core's packets.
"""

from collections.abc import Callable
from functools import cache

import sympy as sp

from fabriclab.core.formulas import Formula, Solved
from fabriclab.core.parameters import Numeric
from fabriclab.mesh.formulas.channel import UNBLOCKED, B, L, S_src, V, g, s0
from fabriclab.mesh.formulas.chip import CHIP, k_x, k_y, lone_packet, radius
from fabriclab.mesh.inputs.controller import PROBE_EVERY, Injection

n_step = sp.Symbol("n_step")  # packets_per_node
N_steps = sp.Symbol("N_steps")  # timesteps to run
N_period = sp.Symbol("N_period")  # timesteps between changes of the schedule
n = sp.Symbol("n")  # packets that a core sends, over both stages of an exchange
stride = sp.Symbol("s")  # the stride as given
used = sp.Symbol("s_used")  # the stride in use
best = sp.Symbol("s^*")  # the best stride

F = sp.Symbol("F_max")  # flow on the busiest channel, if the mean source sends 1
F_jam = sp.Symbol("F_jam")  # what that channel seems to carry in a jam
H_far = sp.Symbol("H_far")  # most hops of any flow
inputs = sp.Symbol("n_in")  # most inputs in use at any router
chi = sp.Symbol("chi")  # 1 if flows weave, and otherwise 0
x_sat = sp.Symbol("x_sat")  # saturation load of steady traffic

sigma = sp.Symbol("sigma")  # the pace that the busiest channel allows
sigma_sat = sp.Symbol("sigma_sat")  # the pace at which random arrivals saturate the mesh
sigma_paced = sp.Symbol("sigma_paced")  # the quickest pace that causes no jam
sigma_jam = sp.Symbol("sigma_jam")  # the pace in a jam
late = sp.Symbol("E")  # cycles by which the last core falls behind its stride
queueing = sp.Symbol("q")  # the part of a jammed pace that is due to other cores

T_link = sp.Symbol("T_link")  # the busiest channel's sending time
T_far = sp.Symbol("T_far")  # the longest flight at zero load
T = sp.Symbol("T")  # when the last packet is delivered
T_99 = sp.Symbol("T_99")  # 99th percentile of the latency
stalls = sp.Symbol("T_stall")  # cycles for which the mean core lacks a credit
peak = sp.Symbol("Q")  # most flits that any router holds

SLACK = sp.Rational(1, 1000)  # the saturation load is a root, found to a tolerance
Solver = Callable[..., Numeric]


def unicast(of_pattern: Callable[[str], Solver], saturation_load: Solver) -> list[Formula]:
    """For every pattern but md_exchange. `of_pattern` gives the solver for a field of the pattern's `Summary`."""

    def counted(symbol: sp.Symbol, field: str, meaning: str) -> Solved:
        return Solved(symbol, (), meaning, solver=of_pattern(field), inputs=CHIP)

    return [
        Formula(n, n_step, "The packets that a core sends"),
        counted(
            F, "busiest_flow", "Every flow is routed, and this is how many sources' worth the busiest channel gets"
        ),
        counted(
            F_jam,
            "jammed_flow",
            "In a jam the busiest row and column links take turns, so their flows add up, less the largest flow that "
            "turns from a row, unless flows weave. With no turns, or at most two flows on a link, it is $F_{max}$",
        ),
        counted(H_far, "most_hops", "This is the number of hops on the longest route"),
        counted(inputs, "most_inputs", "This is the largest number of inputs that carry traffic at any router"),
        counted(
            g, "is_permutation", "This is 1 if each source has one destination and all send alike, and otherwise 0"
        ),
        counted(chi, "weaves", "This is 1 if flows weave, joining a line where others leave it, and otherwise 0"),
        Solved(
            x_sat,
            (),
            "This is the load at which steady traffic keeps a channel always busy, found as in `Mesh`",
            solver=saturation_load,
            inputs=CHIP,
        ),
        Formula(sigma_sat, sp.Max(sigma, L / x_sat), "The pace at which packets that come at random saturate the mesh"),
        Formula(
            sigma_paced,
            sp.Max(S_src, sigma + sp.Max(1 - 1 / L, chi / 8) * (sigma_sat - sigma)),
            "A permutation's evenly spaced one-flit packets can fill a link, unless they weave. Longer packets "
            "block each other",
            where=g > 0,
        ),
        Formula(sigma_paced, sigma_sat, "Other patterns collide however they are spaced"),
        Formula(sigma_jam, sp.Max(sigma_paced, g * F_jam * s0), "The pace when cores send faster than that"),
    ]


def _along(size: sp.Symbol) -> sp.Expr:
    """The other cores within the radius, along a side of that size."""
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
    """The pace that a core achieves at that stride."""
    return sp.Piecewise((spacing, spacing >= sigma_paced - SLACK), (sigma_jam, True))


def finish(spacing: sp.Expr) -> sp.Expr:
    """When a burst ends at that stride."""
    unlucky = (1 - g) * s0 * sp.sqrt(F * (n - 1)) * (sigma_jam / pace(spacing)) ** 2
    return sp.Max((n - 1) * pace(spacing) + T_far + unlucky, T_link + lone_packet(0) - s0)


@cache
def from_paces(injection: Injection) -> list[Formula]:
    """The metrics, from the paces that `unicast` or EXCHANGE gives."""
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
