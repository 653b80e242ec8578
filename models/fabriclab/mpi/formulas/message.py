"""The times of a two-sided message and of a window of them: between nodes, and through shared memory."""

from functools import cache

import sympy as sp

from fabriclab.core.formulas import Formula
from fabriclab.mpi.formulas.costs import B_copy, G, H, L, L_local, O, S, a, m, o, o_local, parts, r, s, v, w, x

c = sp.Symbol("c")  # what the language binding adds to a call
W = sp.Symbol("W")  # messages in a window
Z = sp.Symbol("Z")  # 1 if the data of a rendezvous go by RDMA, and otherwise 0
N_buffers = sp.Symbol("N_buffers")  # buffers that the program sends from
N_cache = sp.Symbol("N_cache")  # buffers that stay registered
R0 = sp.Symbol("R_0")  # the time to register a buffer
R1 = sp.Symbol("R_1")  # what each byte adds to that
mu = sp.Symbol("mu")  # the share of buffers that miss in the registration cache
R = sp.Symbol("R")  # the mean time that each side spends registering
O_used = sp.Symbol("O_used")  # the CPU's time for a byte, under this message's protocol
b_cell = sp.Symbol("b_cell")  # a cell's bytes
K_cell = sp.Symbol("K_cell")  # a rank's cells
b = sp.Symbol("b")  # a chunk's bytes
K = sp.Symbol("K")  # chunks in flight
t = sp.Symbol("t")  # the time to copy a chunk
N = sp.Symbol("N")  # a message's chunks
A = sp.Symbol("A")  # the time of a handshake within a node
T = sp.Symbol("T")  # the time of one message
T_W = sp.Symbol("T_W")  # the time of a window
X = sp.Symbol("X")  # the message rate
B = sp.Symbol("B")  # the bandwidth
S_best = sp.Symbol("S_best")  # the size past which a rendezvous is quicker


@cache
def costs_between_nodes() -> list[Formula]:
    """LogGOPS's parts of a message, with the costs of the binding and of registering buffers."""
    asks = v * H
    layered = [
        each if each.symbol == a else Formula(each.symbol, each.expression.subs({o: o + c, O: O_used}), each.meaning)
        for each in parts()
    ]
    return [
        Formula(
            O_used, O * (1 - Z * asks), "An eager message is copied. After a handshake, $Z = 1$ lets RDMA do without"
        ),
        *layered,
        Formula(mu, sp.Max(0, 1 - N_cache / N_buffers), "The share of buffers that miss in the registration cache"),
        Formula(R, asks * mu * (R0 + m * R1), "The mean time that each side spends pinning its buffer"),
    ]


@cache
def window_and_eager_limit() -> list[Formula]:
    asks = v * H
    by_rdma = sp.Max(a + w + (W - 1) * sp.Max(x, s) + r, w + W * (2 * o + s))
    busiest = sp.Piecewise((by_rdma, asks > 0), (w + (W - 1) * sp.Max(x, r) + r, True))
    saved = sp.Max(O, G) - sp.Max(O * (1 - Z * H), G) - 2 * H * mu * R1
    return [
        Formula(
            T_W,
            (W + 1) * R + busiest,
            "A window, at the pace of the NIC or of the receiver's CPU",
        ),
        Formula(
            S_best,
            2 * H * (L + 2 * o + mu * R0) / saved,
            "Where the copies cost as much as the handshake",
            where=saved > 0,
        ),
        Formula(S_best, sp.oo, "A rendezvous saves nothing"),
    ]


@cache
def within_a_node() -> list[Formula]:
    eager, ends = m <= sp.Min(S, b_cell), L_local + 2 * (o_local + c)

    def start(index: sp.Expr, slots: sp.Expr, each: sp.Expr) -> sp.Expr:
        """When a piece is begun, if it needs one of so many slots to come back."""
        return index * each + sp.floor(index / slots) * sp.Max(0, 2 * (each + L_local) - slots * each)

    last = (m - (N - 1) * b) / B_copy
    before = sp.Piecewise((start(N - 2, K, t) + 2 * t + last, N > 1), (0, True))
    return [
        Formula(T, ends + 2 * m / B_copy, "A small message is copied into a cell, and then out", where=eager),
        Formula(
            T_W, T + start(W - 1, K_cell, o_local + c + m / B_copy), "A window waits if the cells run out", where=eager
        ),
        Formula(A, 2 * H * (L_local + 2 * o_local), "A large one asks, and is answered"),
        Formula(N, sp.ceiling(m / b), "It goes in chunks"),
        Formula(t, b / B_copy, "Each takes this long to copy"),
        Formula(
            T, A + ends + sp.Max(start(N - 1, K, t) + 2 * last, before), "One is copied in while another is copied out"
        ),
        Formula(T_W, W * T, "A pair's copy buffers serve one message at a time"),
        Formula(S_best, sp.Min(b + A * B_copy, b_cell), "Where the overlap of the copies pays for the handshake"),
    ]
