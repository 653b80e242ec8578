"""The waiting time at one channel, given the channels after it. kernels/recurrence.py compiles these expressions.

A channel's packets wait in the buffers of its lanes (virtual channels), at the far router, for the outputs that they
turn into. Primes mark such an output. Times are in cycles, and rates in packets a cycle.

The formulas come in the order in which they are worked out: UNBLOCKED once for the mesh, TURN and TURN_SUMS for each
output that a channel feeds, and then CHANNEL, which ends in the wait `w`. A core's channel adds SOURCE and BURSTS.
"""

import sympy as sp

from fabriclab.core.formulas import Formula

# The mesh
L = sp.Symbol("L")  # flits in a packet
V = sp.Symbol("V")  # lanes that share a channel
B = sp.Symbol("B")  # flits in a lane's buffer
R = sp.Symbol("R")  # round trip of a credit
T_on = sp.Symbol("T_on")  # mean length of a source's burst
r_on = sp.Symbol("r_on")  # a source's rate during a burst
g = sp.Symbol("g")  # 1 if the traffic is a permutation, and otherwise 0
S0 = sp.Symbol("S_0")  # how long an unblocked packet holds a lane
s0 = sp.Symbol("s_0")  # least time between packets on a channel
S_src = sp.Symbol("S_src")  # least time between packets from a core

# One turn, from this channel into an output of the far router
p = sp.Symbol("p")  # share of the channel's packets that take the turn
n = sp.Symbol("n")  # flows on the channel
lam_others = sp.Symbol("lambda'")  # rate at which other inputs send to the output
s_next = sp.Symbol("s'")  # the output's service time
e_next = sp.Symbol("e'")  # the output's backpressure
kappa_next = sp.Symbol("kappa'")  # chance that all the output's lanes are held
tau_next = sp.Symbol("tau'")  # the output's time for each extra packet of one source
rho_others = sp.Symbol("rho'")  # share of the time for which other inputs hold the output
u_others = sp.Symbol("u'")  # share of the time for which they send on it
z = sp.Symbol("z")  # how often flows collide, relative to random traffic
a = sp.Symbol("a")  # chance that the packet ahead took the same output
felt = sp.Symbol("b")  # share of the output's blocking that this channel feels

# Sums over a channel's turns
d = sp.Symbol("d")  # wait for an output, behind a backlog
d_fresh = sp.Symbol("d_fresh")  # wait for an output, without a backlog
d_mixing = sp.Symbol("d_mix")  # delay from flits of several lanes that interleave
e_ahead = sp.Symbol("e_next")  # backpressure from the outputs
t_turn = sp.Symbol("t")  # the input's time for a packet, with one lane
tau_ahead = sp.Symbol("tau_next")  # the outputs' time for each extra packet of one source
t_most = sp.Symbol("t_max")  # the input's time for a packet, with many lanes: a maximum, and no sum

# The channel
lam = sp.Symbol("lambda")  # rate at which its packets arrive
t_port = sp.Symbol("t_port")  # the input's time for a packet, with V lanes
C = sp.Symbol("C")  # the channel's time for a packet
rho = sp.Symbol("rho")  # its utilisation
full = sp.Symbol("phi")  # chance that a lane's buffer is full
e = sp.Symbol("e")  # backpressure: the delay that it passes upstream
s = sp.Symbol("s")  # service time that the inputs before it see
kappa = sp.Symbol("kappa")  # chance that all its lanes are held
tau = sp.Symbol("tau")  # time for each extra packet of one source
fresh = sp.Symbol("f")  # share of the wait behind a backlog that the mean packet meets
w_head = sp.Symbol("w_head")  # wait at the front of the buffer
q = sp.Symbol("q")  # wait behind earlier packets
w = sp.Symbol("w")  # a packet's whole wait at this channel
stall = sp.Symbol("stall")  # share of cycles in which a flit lacks a credit or a lane

# The sending core, and its bursts
S = sp.Symbol("S")  # the core's time for a packet
w_src = sp.Symbol("w_src")  # wait in the core
mu = sp.Symbol("mu")  # rate at which its backlog drains
taken = sp.Symbol("mu_lost")  # rate that it loses to other sources
delta = sp.Symbol("delta")  # rate at which its backlog grows during a burst
spread = sp.Symbol("v")  # the variance term of that backlog
w_on = sp.Symbol("w_on")  # wait that bursts add
room = sp.Symbol("m")  # delay that the network's buffers can hold
w_inside = sp.Symbol("w_back")  # part of the bursts' wait that is spent in the network

NEARLY_ONE = sp.Rational(9999, 10000)  # caps a utilisation, so that a wait stays finite
TINY = sp.Float(1e-12)  # guards against a division by zero, and is not displayed


def _wait(service: sp.Expr, busy: sp.Expr, same_output: sp.Expr, collisions: sp.Expr) -> sp.Expr:
    """The wait for an output that serves its inputs in turn, when the others keep it `busy` for a share of the time.

    `same_output` is the chance that the packet ahead went there too, and `collisions` is 1 for random traffic.
    """
    return service * busy * (same_output / (1 - busy) + (1 - same_output) * collisions * (1 + busy) / 2)


def _by_lanes(same_output: sp.Expr, collisions: sp.Expr) -> sp.Expr:
    """The wait for a lane if all are held, and otherwise that for the link."""
    for_a_lane = _wait(s_next, rho_others, same_output, collisions)
    for_the_link = _wait(L, u_others, same_output, collisions)
    return kappa_next * for_a_lane + (1 - kappa_next) * for_the_link


def _queue(service: sp.Expr) -> sp.Expr:
    """Pollaczek and Khinchine's wait in discrete time. The part of a service above s0 is itself a wait, and varies."""
    extra = fresh * (service - s0)
    moment = (s0 + extra) * (s0 + extra - 1) + extra * (2 * s0 + 1) / 3
    return lam * moment / (2 * (1 - sp.Min(lam * service, NEARLY_ONE)))


UNBLOCKED = [
    Formula(S0, L * sp.Max(1, R / B), "A lane has $B$ credits for each round trip, so a packet holds it this long"),
    Formula(s0, sp.Max(L, S0 / V), "The least time between packets on a channel"),
    Formula(
        S_src,
        L + sp.Max(0, sp.floor((L - 1) / B) * (R - B) - 1),
        "A core sends one packet at a time, so its spare lanes do not hide the wait for credits",
    ),
]
TURN = [
    Formula(
        rho_others, sp.Min(lam_others * s_next, NEARLY_ONE), "The share $p$ turns into an output this busy with others"
    ),
    Formula(u_others, sp.Min(lam_others * L, NEARLY_ONE), "Of which this much is spent sending"),
    Formula(z, sp.Max(1 - g / n, 0), "The $n$ flows of a permutation ($g = 1$) take turns, so they collide less"),
    Formula(a, sp.Min(1, (p - 1 + z + TINY) / (z + TINY)), "The chance that the packet ahead took the same output"),
    Formula(
        felt,
        a + (1 - a) * sp.Max(0, 1 - (2 * g / n) ** 2),
        "The share of that output's blocking that is felt here: two flows that part ways fall into step, and feel none",
    ),
]
TURN_SUMS = [
    Formula(
        d,
        p * felt * _by_lanes(a, z),
        "With a backlog, a packet that follows one to the same output waits for all that came meanwhile, and any "
        r"other for the rest of a packet. It waits for a lane if all are held ($\kappa'$), or else for the link",
    ),
    Formula(d_fresh, p * _by_lanes(0, 1), "The same without a backlog"),
    Formula(
        d_mixing,
        p * sp.Min(1, V - 1) * (L - 1) * u_others / 2,
        "Flits of several lanes interleave, which delays both tails",
    ),
    Formula(e_ahead, p * felt * e_next, "Blocking further on"),
    Formula(
        t_turn,
        p * (s0 + felt * (s_next - s0 + _wait(s_next, rho_others, a, z))),
        "The input's time for a packet, if it has one lane",
    ),
    Formula(tau_ahead, p * (g + (1 - g) * p) * tau_next, "The time for each extra packet of one source"),
]
TURN_MAXIMUM = Formula(t_most, p * s_next / (1 - rho_others), "The input's time for a packet, if it has many lanes")
CHANNEL = [
    Formula(
        t_port,
        sp.Max(s0, t_most) + sp.Max(0, t_turn - sp.Max(s0, t_most)) / sp.sqrt(V),
        "Over all turns (sums, but the largest $t_{max}$), lanes hide part of the head-of-line blocking",
    ),
    Formula(C, sp.Max(t_port, (S0 + d + e_ahead) / V), "The channel's time for a packet, set by its port or its lanes"),
    Formula(rho, sp.Min(lam * C, NEARLY_ONE), "Its utilisation. The mesh saturates when any reaches 1"),
    Formula(full, rho ** (2 * B / L), r"A buffer of $K$ packets is full with the chance $\rho^{2K}$"),
    Formula(
        e,
        sp.Min(1, (full + TINY**2) / (rho**2 + TINY**2)) * d + full * e_ahead,
        "Backpressure: a delay reaches upstream if the buffer is full. A waiting head takes one of its places",
    ),
    Formula(s, sp.Max((S0 + e) / V, s0 + rho ** (2 * V * B / L) * (t_port - s0)), "The service time that inputs see"),
    Formula(kappa, sp.Min(1, lam * (S0 + e) / V) ** (sp.sqrt(2 * V + 2) - 2), "Sakasegawa's factor for $V$ servers"),
    Formula(tau, sp.Max(tau_ahead, C / (1 - rho)), "Extra packets get the capacity that is left at the bottleneck"),
    Formula(fresh, 1 - (1 - rho) * sp.Max(0, d - d_fresh) / (d + TINY), "Only a backlog meets the longer waits"),
    Formula(w_head, sp.Max(d_fresh, fresh * d) + d_mixing, "The wait at the front of the buffer"),
    Formula(q, _queue(C), "The wait behind earlier packets"),
    Formula(w, w_head + sp.Max(0, q - _queue(s)), "All waits after a link, less those that upstream has counted"),
    Formula(
        stall,
        sp.Min(1, lam * (s - s0 + rho * (s0 - L))),
        "The share of cycles in which a flit lacks a credit or a lane",
    ),
]
SOURCE = [
    Formula(S, S_src + sp.Max(0, 1 - B / L) * (w_head + e_ahead), "A core is held by what its buffer cannot take"),
    Formula(w_src, sp.Max(q, lam * S * (S - 1) / (2 * (1 - sp.Min(lam * S, NEARLY_ONE)))), "The wait in the core"),
]
BURSTS = [
    Formula(mu, lam + sp.Min(1 / tau, sp.Max(1 / S - lam, TINY)), "The rate at which a source's backlog drains"),
    Formula(taken, sp.Max(0, 1 / sp.Max(s0, S_src) - mu), "What it would have on top of that, if it were alone"),
    Formula(delta, r_on - mu, "While the source is on, its backlog grows at this rate"),
    Formula(
        spread,
        2 * r_on * (1 - r_on) / T_on + sp.Min(r_on, 1 / C) * taken,
        "Its own arrivals and others' bursts stir it",
    ),
    Formula(
        w_on,
        T_on * sp.Max(0, 1 - lam / r_on) * (delta + sp.sqrt(delta**2 + spread)) / (2 * (mu - lam)),
        "The wait that bursts add, taking the backlog for a reflected Brownian motion",
    ),
    Formula(
        room, 4 * V * B / L * sp.Max(0, 1 / mu - sp.Max(s0, S_src)), "The delay that four routers' buffers can hold"
    ),
    Formula(w_inside, w_on * room / (w_on + room + TINY), "The part of that wait which is spent in the network"),
]
