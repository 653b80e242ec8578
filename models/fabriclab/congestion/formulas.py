"""The queue that N senders at line rate build before DCQCN slows them."""

from typing import Any

import sympy as sp

from fabriclab.congestion.base import C_real, K_max, K_min, L, P_max, T_d
from fabriclab.core.formulas import Formula

e, t_mark, J, Q_ecn = sp.symbols("e t_mark J Q_ECN")


def marked_peak(senders: Any, feedback_delay: Any) -> list[Formula]:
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
