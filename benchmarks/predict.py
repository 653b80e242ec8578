"""A million-point `predict`, from building the model on, beside the same formula in plain NumPy."""

from functools import partial

import numpy as np

import fabriclab as fl
from timing import medians, seconds

connections = np.rint(np.geomspace(1, 1e7, 1_000_000))
rates = np.linspace(1, 990_000, 1_000_000)
CASES = {
    "Rnic.message_rate": (
        lambda: fl.Rnic(connections=connections).predict().message_rate,
        lambda: 4e7 / (1 + np.maximum(0, 1 - 1024 / connections) * 4),
    ),
    "Queue.wait": (
        lambda: fl.Queue(arrival_rate=rates).predict().wait,
        lambda: np.where((load := rates * 1e-6) < 1, load * 1e-6 / (1 - load), np.inf),
    ),
}

for name, pair in CASES.items():
    np.testing.assert_allclose(*(each() for each in pair))
    ours, plain = medians(*(partial(seconds, each) for each in pair), rounds=31)
    print(f"{name}: {ours * 1e3:.1f} ms against {plain * 1e3:.1f} ms, {ours / plain:.1f} times as long")
