"""One flow's slowdown in a loaded fat tree, from the queues on its path and its share of the most crowded link."""

import sympy as sp

from fabriclab.congestion.formulas.links import W0, C, d, h
from fabriclab.congestion.inputs.settings import HEADER, PAYLOAD
from fabriclab.core.formulas import Formula, equation

# The tree
k = sp.Symbol("k")  # radix of a switch
x = sp.Symbol("x")  # load that a host offers
t_run = sp.Symbol("t_run")  # time for which flows arrive
s_mean = sp.Symbol("s_mean")  # mean slowdown
s_95 = sp.Symbol("s_95")  # 95th percentile of the slowdown
s_99 = sp.Symbol("s_99")  # 99th percentile of the slowdown
pauses = sp.Symbol("n_pause")  # pause frames
U = sp.Symbol("U")  # utilisation of the hosts' links

# One flow
S = sp.Symbol("S")  # its payload
links = sp.Symbol("n")  # links on its path
t_ideal = sp.Symbol("t_ideal")  # its time on an empty network
busy = sp.Symbol("rho_sum")  # the load that comes in by other ports, summed over its links
crowded = sp.Symbol("rho2_sum")  # the same, with each link's term multiplied by that link's load
M = sp.Symbol("M")  # mean number of flows on its most crowded link, itself included
m2 = sp.Symbol("m_2")  # second moment of the flows' first windows, over their mean size
level = sp.Symbol("q_stand")  # ECN's standing queue
eta = sp.Symbol("u")  # share of a link that the scheme fills
t_queue = sp.Symbol("t_queue")  # its time in queues
t_share = sp.Symbol("t_share")  # the time that it loses by sharing a link
slowdown = sp.Symbol("s")  # its mean slowdown
shape = sp.Symbol("k")  # shape of the gamma distribution of its slowdown

# These appear only in the equations that are shown for the solver.
N = sp.Symbol("N")  # flows, or kinds of flow
i = sp.Symbol("i")  # index of one of them
_share = sp.IndexedBase("p")  # its share of all flows
_slowdown = sp.IndexedBase("s")  # its mean slowdown
_tail = sp.Function("Q")  # the chance that its slowdown is above a given one

MEAN = equation(s_mean, sp.Sum(_share[i] * _slowdown[i], (i, 1, N)))
TAIL_95 = equation(sp.Sum(_share[i] * _tail(i, s_95), (i, 1, N)), 0.05)
TAIL_99 = equation(sp.Sum(_share[i] * _tail(i, s_99), (i, 1, N)), 0.01)
NO_PAUSES = Formula(pauses, 0, "The prediction ignores PFC")
PER_FLOW = [
    Formula(
        t_ideal,
        links * (2 * d + PAYLOAD / C) + (S + HEADER * sp.ceiling(S / PAYLOAD)) / C,
        "A flow of $S$ bytes on $n$ empty links",
    ),
    Formula(
        t_queue,
        (busy * m2 / 2 + crowded * level) / C,
        r"At each switch, a packet waits for the rest of other flows' first windows: $m_2 = E[\min(S, W_0)^2] / E[S]$. "
        r"With the chance $\rho^2$ two flows are there, and it meets ECN's standing queue",
    ),
    Formula(
        t_share,
        S * h / C * (M / eta - 1) * (S + W0 / 2) / (S + W0),
        "A long flow shares its most crowded link with $M - 1$ others, the mean of the largest of the links' "
        "geometric counts. Its first window goes at line rate",
    ),
    Formula(slowdown, 1 + (t_queue + t_share) / t_ideal, "Its mean slowdown"),
    Formula(
        shape,
        sp.S.Half + 2 * S / (S + W0),
        "The excess has a gamma distribution, narrower for a flow that lasts longer",
    ),
]
