"""When a second flow joins a first: how long the news takes, and DCQCN's peak queue."""

import sympy as sp

from fabriclab.congestion.formulas.links import W0, C_real, d, h, round_trip, t_ack, t_data
from fabriclab.congestion.formulas.marking import Q_ecn, marked_peak
from fabriclab.core.formulas import Formula

n = sp.Symbol("n")  # switches on the first flow's path
j = sp.Symbol("j")  # the switch at which the second flow joins
t_back = sp.Symbol("t_back")  # time from the bottleneck to the receiver, and back to the first sender
t_news = sp.Symbol("t_news")  # time until the first sender hears of the queue
t_react = sp.Symbol("t_react")  # time until it has slowed
D_a = sp.Symbol("D_A")  # bytes that the first flow's round trip holds
D_b = sp.Symbol("D_B")  # bytes that the second flow's round trip holds
Q_window = sp.Symbol("Q_W")  # the queue that the two windows can sustain
Q = sp.Symbol("Q")  # the peak queue
U = sp.Symbol("U")  # utilisation of the bottleneck

BACK = Formula(
    t_back,
    (n + 1 - j) * (d + t_data) + (n + 1) * (d + t_ack),
    "From the bottleneck, a packet goes on and its ACK comes back",
)
NEWS_ON_DATA = Formula(t_news, t_data / 2 + t_back, "The next packet carries the news all that way")
NEWS_ON_ACKS = Formula(
    t_news, t_data / 2 + j * (d + t_ack), "The next ACK picks the news up, and has only $j$ links to go"
)
MARKED = marked_peak(sp.Integer(2), (round_trip(n + 1) + round_trip(n + 2 - j)) / 2 - j * d / 2)
PEAK_WITHOUT_WINDOWS = Formula(Q, Q_ecn, "Only the marks stop the queue")
PEAK_WITH_WINDOWS = [
    Formula(D_a, C_real * round_trip(n + 1), "What the first flow's round trip holds"),
    Formula(D_b, C_real * round_trip(n + 2 - j), "What the second flow's round trip holds"),
    Formula(
        Q_window,
        h * W0 - (D_a + D_b) / 2 + sp.sqrt((h * W0) ** 2 + (D_a - D_b) ** 2 / 4),
        "With this queue $Q$, the two windows just fill the link: $h W_0 / (D_A + Q) + h W_0 / (D_B + Q) = 1$",
    ),
    Formula(Q, sp.Min(Q_window, Q_ecn), "The windows or the marks stop the queue, whichever come first"),
]
