"""A real job's timestep in symbols: its work, scaled to the timed runs, and the longest path through its phases."""

from functools import cache

import sympy as sp

from fabriclab.core.formulas import Formula
from fabriclab.md.formulas.step import (
    T_1,
    F,
    N,
    P,
    T,
    T_comm,
    T_wait,
    T_x,
    c_f,
    c_i,
    c_n,
    c_p,
    gamma,
    iota,
    k_n,
    t_halo,
    t_jitter,
    t_pme,
    t_reductions,
    t_return,
    t_transposes,
)

P_pme = sp.Symbol("P_pme")  # ranks that do only PME
P_atoms = sp.Symbol("P_atoms")  # ranks that hold atoms
P_mesh = sp.Symbol("P_mesh")  # ranks that work on the mesh
k_forces = sp.Symbol("kappa_f")  # the forces' cost at this count of ranks, over that in the most efficient run
k_pme = sp.Symbol("kappa_p")  # the same for the mesh
k_other = sp.Symbol("kappa_i")  # and for the other work
t_forces = sp.Symbol("t_forces")  # the slowest rank's forces
t_particles = sp.Symbol("t_particles")  # from sending positions to having all the short-range forces
t_exchanges = sp.Symbol("t_exchanges")  # the messages of potentials, solvers and constraints
t_other = sp.Symbol("t_other")  # integration, lists, fixes, output, packing and waiting
LENGTHS = {
    "halo": t_halo,
    "forces": t_forces,
    "jitter": t_jitter,
    "pme": t_pme,
    "transposes": t_transposes,
    "force_return": t_return,
    "other_exchanges": t_exchanges,
    "reductions": t_reductions,
    "other_work": t_other,
}
SCALES = {"force_time": k_forces, "pme_time": k_pme, "other_time": k_other}
SPREAD = 2 * iota * sp.Min(1, P_atoms - 1) * F  # between the quickest rank's forces and the slowest's


@cache
def path() -> list[Formula]:
    """From the work and the messages to the step."""
    on_mesh = t_pme + t_transposes
    return [
        Formula(P_atoms, P - P_pme, "The ranks that hold atoms"),
        Formula(P_mesh, sp.Piecewise((P_pme, P_pme > 0), (P, True)), "The ranks that work on the mesh"),
        Formula(F, k_forces * c_f * N / P_atoms, "The mean rank's forces"),
        Formula(t_forces, F + SPREAD / 2, "The slowest rank's forces"),
        Formula(t_pme, k_pme * gamma * c_p * N / P_mesh, "Spreading, transforming and gathering on the mesh"),
        Formula(t_other, (k_other * c_i + c_n / k_n) * N / P_atoms, "All other work"),
        Formula(t_particles, t_halo + t_forces + t_jitter + t_return, "Positions go out, and forces come back"),
        Formula(
            T,
            sp.Piecewise((sp.Max(t_particles, on_mesh), P_pme > 0), (t_particles + on_mesh, True))
            + t_exchanges
            + t_reductions
            + t_other,
            "The step. Ranks that do only PME work beside the others",
        ),
        Formula(T_x, t_halo + t_return, "The halo and the return of its forces"),
        Formula(T_comm, T_x + t_transposes + t_exchanges + t_reductions, "All communication, hidden or not"),
        Formula(T_wait, SPREAD / 2 + t_jitter, "How far the slowest rank lags one of mean load and no delay"),
        Formula(T_1, (c_f + gamma * c_p + c_i + c_n / k_n) * N / P, "A rank's share of the work, at its least cost"),
    ]
