"""What a tenant's messages cost the NIC, and the equations that divide the NIC's time among tenants."""

import sympy as sp

from fabriclab.core.formulas import Formula

# The tenant's parameters end in 1, and the other tenant's in 2.
n1, n2 = sp.symbols("n_1 n_2")  # connections
s1, s2 = sp.symbols("s_1 s_2")  # message size
r1, r2 = sp.symbols("r_1 r_2")  # offered rate
w1, w2 = sp.symbols("w_1 w_2")  # weight
C = sp.Symbol("C")  # link rate
X0 = sp.Symbol("X_0")  # the most packets a second
U = sp.Symbol("U")  # the most payload in a packet
H = sp.Symbol("H")  # header size
L0 = sp.Symbol("L_0")  # latency outside the scheduler

c1 = sp.Symbol("c_1")  # the NIC's time for one of the tenant's messages
f1 = sp.Symbol("f_1")  # the tenant's share of the NIC's time
X = sp.Symbol("X")  # its message rate
B = sp.Symbol("B")  # its bandwidth
B_other = sp.Symbol("B_other")  # the bandwidth of all other tenants
T50, T99 = sp.symbols("T_50 T_99")  # the median and 99th percentile of its latency in the scheduler
L50, L99 = sp.symbols("L_50 L_99")  # the same from end to end
J = sp.Symbol("J")  # Jain's index of fairness

i = sp.Symbol("i")  # any tenant; the letters above, indexed by it, are that tenant's
tenants = sp.Symbol("I")  # how many there are
level = sp.Symbol("lambda")  # the share of time that a unit of claim gets
f, r, c, n, s, w = map(sp.IndexedBase, "frcnsw")
packets = sp.IndexedBase("p")  # in a message

_full_packets = sp.ceiling(s1 / U) - 1
MESSAGE_TIME = Formula(
    c1,
    _full_packets * sp.Max(1 / X0, (U + H) / C) + sp.Max(1 / X0, (s1 - _full_packets * U + H) / C),
    "A message takes the time of its full packets, and of its last one",
)
THROUGHPUT = [
    Formula(X, f1 / c1, "The tenant's share of the time, in messages a second"),
    Formula(B, X * s1, "The same in bytes a second"),
]
END_TO_END = [
    Formula(L50, T50 + L0, "The median latency adds the fixed time outside the scheduler"),
    Formula(L99, T99 + L0, "So does the 99th percentile"),
]


def _water_filling(claim: sp.Expr) -> list[sp.Basic]:
    return [sp.Eq(f[i], sp.Min(r[i] * c[i], level * claim)), sp.Le(sp.Sum(f[i], (i, 1, tenants)), 1)]


SHARES_BY_WEIGHT = _water_filling(w[i])
SHARES_BY_PACKET = _water_filling(n[i] * c[i] / packets[i])
OTHER_BANDWIDTH = [sp.Eq(B_other, sp.Sum(f[i] * s[i] / c[i], (i, 2, tenants)))]
FAIRNESS = [
    sp.Eq(J, sp.Sum(f[i] / w[i], (i, 1, tenants)) ** 2 / (tenants * sp.Sum((f[i] / w[i]) ** 2, (i, 1, tenants))))
]
