"""The queue that N senders at line rate build before DCQCN slows them."""

import sympy as sp

from fabriclab.congestion.formulas.links import C_real, K_max, K_min, L, P_max, T_d
from fabriclab.core.formulas import Formula

e = sp.Symbol("e")  # rate at which the queue grows
t_mark = sp.Symbol("t_mark")  # time from the queue passing K_min until a sender's first mark
J = sp.Symbol("J")  # number of halvings after which the senders are still too fast
Q_ecn = sp.Symbol("Q_ECN")  # the peak queue, if only the marks stop it


def marked_peak(senders: sp.Expr, feedback_delay: sp.Expr) -> list[Formula]:
    """The formulas that lead to Q_ecn."""
    rising = sp.sqrt(sp.pi * senders * L * (K_max - K_min) / (2 * C_real * P_max * e))
    return [
        Formula(e, (senders - 1) * C_real, "The excess rate, at which the queue grows"),
        Formula(
            t_mark,
            sp.Min(rising, (K_max - K_min) / e + senders * L / (2 * C_real)),
            "Past $K_{min}$, a sender waits this long for its first mark",
        ),
        Formula(J, sp.floor(sp.log(senders) / sp.log(2)), "The halvings that leave the senders too fast"),
        Formula(
            Q_ecn,
            K_min + e * (t_mark + feedback_delay + T_d) + C_real * T_d * (senders * (1 - 2**-J) - J),
            "The queue grows until the first cut, and more slowly during each halving",
        ),
    ]
