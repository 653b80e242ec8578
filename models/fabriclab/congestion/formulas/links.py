"""The symbols of the links, the switches and the schemes, and the time that a packet takes on the wire."""

import sympy as sp

from fabriclab.congestion.inputs.settings import PAYLOAD
from fabriclab.core.formulas import Formula

# Links and switches
C = sp.Symbol("C")  # rate of every link
d = sp.Symbol("d")  # propagation delay of every link
T = sp.Symbol("T")  # the network's longest round trip
B = sp.Symbol("B")  # a switch's buffer
H = sp.Symbol("H")  # a port's headroom
tick = sp.Symbol("t_tick")  # the clock's tick
step = sp.Symbol("b_step")  # the step in which telemetry counts bytes

# DCQCN
K_min = sp.Symbol("K_min")  # queue at which marking starts
K_max = sp.Symbol("K_max")  # queue above which every packet is marked
P_max = sp.Symbol("P_max")  # chance of a mark just below K_max
T_a = sp.Symbol("T_alpha")  # time between updates of alpha
T_d = sp.Symbol("T_d")  # least time between cuts of the rate
T_i = sp.Symbol("T_i")  # time between increases of the rate
gain = sp.Symbol("g")  # weight of a new period in alpha

# HPCC, FNCC and every sender
eta = sp.Symbol("eta")  # target utilisation
R_ai = sp.Symbol("R_AI")  # additive increase of the rate
R_min = sp.Symbol("R_min")  # least rate

# Packets
L = sp.Symbol("L")  # bytes of a full packet on the wire
A = sp.Symbol("A")  # bytes of an ACK
h = sp.Symbol("h")  # bytes on the wire for each byte of payload
t_data = sp.Symbol("t_L")  # time to send a full packet
t_ack = sp.Symbol("t_A")  # time to send an ACK
C_real = sp.Symbol("C_real")  # what a link carries, once sending times are rounded to the tick
W0 = sp.Symbol("W_0")  # the window at line rate


def _sending_time(size: sp.Expr) -> sp.Expr:
    return sp.Max(1, sp.floor(size / (C * tick) + 1e-6)) * tick


WIRE = [
    Formula(h, L / PAYLOAD, "Bytes on the wire for each byte of payload"),
    Formula(t_data, L / C, "The time to send a packet", where=sp.Eq(tick, 0)),
    Formula(t_data, _sending_time(L), "The time to send a packet, rounded down to the clock's tick"),
    Formula(t_ack, A / C, "The time to send an ACK", where=sp.Eq(tick, 0)),
    Formula(t_ack, _sending_time(A), "The time to send an ACK, rounded down to the clock's tick"),
    Formula(C_real, L / t_data, "What a link then carries"),
    Formula(W0, C * T, "The window at line rate, where $T$ is the network's longest round trip"),
]


def round_trip(links: sp.Expr | int) -> sp.Expr:
    """The time for a full packet to cross so many links and its ACK to return, at zero load."""
    return links * (2 * d + t_data + t_ack)
