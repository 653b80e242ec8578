"""A timestep on a wafer in symbols: the exchanges between cores, any jam in them, and each core's work."""

from functools import cache

import sympy as sp

from fabriclab.core.formulas import Formula
from fabriclab.md.inputs.machine import Injection
from fabriclab.mesh.inputs.controller import PROBE_EVERY

N = sp.Symbol("N")  # atoms, and so cores
k = sp.Symbol("k")  # cores along a side of the mesh
r = sp.Symbol("r")  # the halo's radius, in cores
n_c = sp.Symbol("n_c")  # candidates: the atoms that a core hears from
n_i = sp.Symbol("n_i")  # interactions: the candidates within the cutoff
n_x = sp.Symbol("n_x")  # exchanges a step
n_step = sp.Symbol("n_step")  # an atom's packets in an exchange
dt = sp.Symbol("Delta_t")  # simulated time a step
f = sp.Symbol("f")  # the clock
c_c = sp.Symbol("c_c")  # cycles to test a candidate
c_i = sp.Symbol("c_i")  # further cycles for an interaction
c_0 = sp.Symbol("c_0")  # cycles for the rest of a step
s = sp.Symbol("s")  # the stride: the least time between a core's packets
pace = sp.Symbol("s^*")  # the least stride with which the receiving cores keep up
V = sp.Symbol("V")  # virtual channels
B = sp.Symbol("B")  # flits in the buffer of each
D = sp.Symbol("D")  # cycles for a hop

reach = sp.Symbol("rho")  # routers through which a jam backs up
C_paced = sp.Symbol("C_paced")  # cycles for an exchange without a jam, as MeshBurst predicts them
C_jam = sp.Symbol("C_jam")  # cycles that a jam adds
T = sp.Symbol("T")  # the step
T_x = sp.Symbol("T_x")  # its exchanges
T_c = sp.Symbol("T_c")  # its computation
rate = sp.Symbol("R")  # simulated nanoseconds a day
steps = sp.Symbol("X")  # steps a second

CYCLES_BY_PHASE = {
    "exchange": n_x * C_paced,
    "jam": n_x * C_jam,
    "candidates": c_c * n_c,
    "interactions": c_i * n_i,
    "fixed": c_0,
}


@cache
def step(injection: Injection) -> list[Formula]:
    if injection == "static":
        stride, share, when = s, sp.S.One, "At a stride below $s^*$"
    else:
        stride, share = sp.floor(4 * pace / 5), sp.Rational(1, PROBE_EVERY)
        when = f"In the one step of {PROBE_EVERY} that tries a shorter stride,"
    backlog, beyond = n_step * (2 * r + 1) * sp.sqrt(1 - stride / pace), k - 2 * r
    return [
        Formula(n_c, (2 * r + 1) ** 2 - 1, "The candidates: an atom hears from every core in a square"),
        Formula(T_c, (c_c * n_c + c_i * n_i + c_0) / f, "It tests each, and interacts with those within the cutoff"),
        Formula(reach, (r * backlog / (5.6 * V * B)) ** 3, "How many routers a jam backs up; empirical"),
        Formula(
            C_jam,
            0.8 * share * n_step * (2 * r + 2) * beyond * reach / (beyond + reach),
            f"{when} the sinks fall behind, and the cores in the jam send in turn; empirical",
            where=stride < pace,
        ),
        Formula(C_jam, 0, "Paced packets meet no jam"),
        Formula(T_x, n_x * (C_paced + C_jam) / f, "Each exchange takes a paced `MeshBurst`'s cycles, and the jam's"),
        Formula(T, T_x + T_c, "A core computes once it has heard from all"),
        Formula(steps, 1 / T, "Steps a second"),
        Formula(rate, 86400 * 10**9 * dt / T, "Simulated nanoseconds a day"),
    ]
