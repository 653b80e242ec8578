"""A burst of messages that leave every rank at once, in the terms of the MPI family."""

from functools import cache

import sympy as sp

from fabriclab.core.formulas import Formula
from fabriclab.mpi.formulas.costs import a, e0, o, r, s, w, x

n_near = sp.Symbol("n_near")  # a rank's messages to ranks of its own node
n_far = sp.Symbol("n_far")  # and to other nodes
n_nic = sp.Symbol("n_nic")  # all that pass its node's NIC
C_near = sp.Symbol("C_near")  # CPU time for a message each way, within a node
C_far = sp.Symbol("C_far")  # and between nodes
e_near = sp.Symbol("e_near")  # one exchange within a node
j = sp.Symbol("j")  # sends that leave before the first message lands
t_own = sp.Symbol("t_own")  # a rank's own part
t_next = sp.Symbol("t_next")  # until the next burst can begin
t_burst = sp.Symbol("t_burst")  # until the last message is in


@cache
def burst_formulas() -> list[Formula]:
    """Each rank sends to n_near ranks of its node and n_far others at once. n_nic messages pass the NIC."""
    turn = x * n_nic / sp.Max(n_far, 1)
    in_batches = sp.Eq(a, 0) & ((r >= turn) | ((x >= w) & (n_nic <= n_far)))
    batches = sp.ceiling(n_far / j)
    # Sends and receipts take turns, so only the receipts of those in flight hide the last message's way.
    in_turns = n_far * C_far + w - r * sp.Min(n_far, w / sp.Max(C_far, 1e-15))
    latencies = sp.Piecewise(
        (0, n_far <= 0),
        (n_far * r + (batches - 1) * sp.Max(w, j * s) + sp.Max(w, s), in_batches),
        (sp.Max((n_far - 1) * sp.Max(x, s) + e0, in_turns), True),
    )
    return [
        Formula(C_far, s + sp.Piecewise((s + 4 * o, a > 0), (r, True)), "CPU time for a message each way"),
        Formula(
            j,
            sp.Max(1, sp.ceiling(w / sp.Max(s, turn, 1e-15))),
            "The sends that leave before the first incoming message lands and takes the CPU",
        ),
        Formula(
            t_own,
            sp.Max(n_near * C_near + n_far * C_far, latencies, sp.Min(n_near, 1) * e_near),
            "The time that a rank needs for its own messages",
        ),
        Formula(
            t_next,
            sp.Max(t_own, n_nic * x, sp.Min(n_far, 1) * (n_nic * x - turn + e0)),
            "The first rank to finish begins the next burst",
        ),
        Formula(
            t_burst, sp.Max(t_own, sp.Min(n_far, 1) * ((n_nic - 1) * x + e0)), "A burst alone, or the last of several"
        ),
    ]
