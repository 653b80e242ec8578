"""The queue's symbols, and all of its results that are plain algebra. `solvers` has the rest of the 99th percentile."""

import sympy as sp

from fabriclab.core.formulas import Formula
from fabriclab.core.queueing import erlang_b, geometric_mean_index, geometric_sum

lam = sp.Symbol("lambda")  # arrival rate
S = sp.Symbol("S")  # mean service time
cv = sp.Symbol("c_v")  # its coefficient of variation
c = sp.Symbol("c")  # servers
B = sp.Symbol("B")  # places in the buffer

rho = sp.Symbol("rho")  # the load offered to each server
v = sp.Symbol("v")  # the waits, as a multiple of those with exponential service
b = sp.Symbol("b")  # the buffer that would act alike with exponential service
E = sp.Symbol("E")  # the share that would be turned away if there were no buffer
P_wait = sp.Symbol("P_wait")  # the chance that an admitted arrival waits

W = sp.Symbol("W")  # mean wait
W_99 = sp.Symbol("W_99")  # 99th percentile of the wait
U = sp.Symbol("U")  # utilisation
P_block = sp.Symbol("P_block")  # the share that is turned away

UNLIMITED = sp.Eq(B, sp.oo)
PERCENT = sp.Rational(1, 100)

LOAD = [
    Formula(rho, lam * S / c, "The load offered to each server"),
    Formula(v, (1 + cv**2) / 2, "Variable service stretches waits: 1 if exponential, 1/2 if constant"),
    Formula(b, B / v, "The buffer in units of that stretch"),
    Formula(E, erlang_b(c, c * rho), "Erlang's loss formula, the chance that all servers are busy if nobody waits"),
]
WAITING = [
    Formula(P_wait, sp.Min(1, rho), "An arrival finds the one server busy", where=UNLIMITED & sp.Eq(c, 1)),
    Formula(P_wait, sp.Min(1, E / (1 - sp.Min(1, rho) * (1 - E))), "Erlang's delay formula", where=UNLIMITED),
    Formula(P_wait, 1 / (1 + (1 / E - 1) / geometric_sum(rho, b)), "An admitted arrival finds all servers busy"),
    Formula(W, v * P_wait * S / (c * sp.Max(0, 1 - rho)), "The mean wait, infinite under overload", where=UNLIMITED),
    Formula(W, 0, "Nobody waits where there is no room to", where=sp.Eq(B, 0)),
    Formula(W, v * P_wait * S / c * (1 + geometric_mean_index(rho, b)), "The mean wait: for those ahead, and one more"),
]
TAIL = [
    Formula(
        W_99,
        S * sp.log(sp.Max(1, 100 * P_wait)) / (c * sp.Max(0, 1 - rho)),
        "With exponential service the wait has an exponential tail",
        where=UNLIMITED & sp.Eq(cv, 1),
    ),
    Formula(W_99, 0, "Fewer than one in a hundred wait at all", where=P_wait <= PERCENT),
    Formula(W_99, sp.oo, "Under overload the wait has no bound", where=UNLIMITED & (rho >= 1)),
]
THROUGHPUT = [
    Formula(P_block, 0, "Nobody is turned away", where=UNLIMITED),
    Formula(P_block, 1 / ((1 / E - 1) / rho**b + geometric_sum(1 / rho, b + 1)), "An arrival finds the buffer full"),
    Formula(U, sp.Min(1, rho), "The servers carry all the load that they can", where=UNLIMITED),
    Formula(U, sp.Min(1, rho * (1 - P_block)), "The servers carry the admitted load"),
]
