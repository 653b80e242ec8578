"""One channel's waits from those of the channels after it. `recurrence_kernels` compiles these very expressions.

A channel's packets wait in its lanes' buffers, at the far router, for the outputs that they turn into. Primes mark
such an output. Times are in cycles, and rates in packets a cycle.
"""

import sympy as sp

from fabriclab.core.formulas import Formula

L, V, B, R, T_on, r_on, g = sp.symbols("L V B R T_on r_on g")
S0, s0, S_src = sp.symbols("S_0 s_0 S_src")
lam, p, n, lam_others, s_next, e_next, kappa_next, tau_next = sp.symbols("lambda p n lambda' s' e' kappa' tau'")
a, z, felt, rho_others, u_others = sp.symbols("a z b rho' u'")
d, d_fresh, d_mixing, e_ahead, t_turn, tau_ahead, t_most = sp.symbols("d d_fresh d_mix e_next t tau_next t_max")
t_port, C, rho, e, s, kappa, tau, w_head, fresh, q, w, stall = sp.symbols(
    "t_port C rho e s kappa tau w_head f q w stall"
)
S, w_src, mu, taken, delta, spread, w_on, room, w_inside = sp.symbols("S w_src mu mu_lost delta v w_on m w_back")
full = sp.Symbol("phi")
NEARLY_ONE, TINY = sp.Rational(9999, 10000), sp.Float(1e-12)


def _wait(service: sp.Expr, busy: sp.Expr, again: sp.Expr, luck: sp.Expr) -> sp.Expr:
    """Under round robin, for an output that other inputs keep so busy."""
    return service * busy * (again / (1 - busy) + (1 - again) * luck * (1 + busy) / 2)


def _by_lanes(again: sp.Expr, luck: sp.Expr) -> sp.Expr:
    return kappa_next * _wait(s_next, rho_others, again, luck) + (1 - kappa_next) * _wait(L, u_others, again, luck)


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
