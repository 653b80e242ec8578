"""A kernel's time and power at any clock, from a sweep of measurements."""

from functools import cache
from typing import Any

import numpy as np
import pandas as pd

from fabriclab.core.errors import FabriclabError, unknown
from fabriclab.core.files import bundled
from fabriclab.core.parameters import Name, Number, Numeric, Parameter
from fabriclab.readers.tables import load_table

POWERS = np.array([0, 1, 3])  # leakage; switching at the least voltage; switching as the voltage rises with the clock
_COLUMNS: dict[str, Parameter] = {
    "kernel": Name(None, "The kernel"),
    "core_mhz": Number(None, "The cores' clock", positive=True, at_most=1e5),
    "kernel_time_s": Number(None, "The time that it took", unit="s", positive=True),
    "energy_j": Number(None, "The energy that the GPU drew meanwhile", unit="J", positive=True),
    "gpu": Name(None, "The GPU's model"),
    "memory_mhz": Number(None, "The memory's clock", positive=True, at_most=1e5),
}


def load_sweep(source: Any) -> pd.DataFrame:
    frame = load_table(source, _COLUMNS, list(_COLUMNS)[:4])
    return frame[[name for name in _COLUMNS if name in frame]]


@cache
def v100() -> pd.DataFrame:
    return load_sweep(bundled("data") / "gpu_clock_sweep.csv")


def of_one_gpu(sweep: pd.DataFrame, gpu: str | None, memory_mhz: float | None) -> pd.DataFrame:
    """The rows of one GPU at one clock of its memory, which is the highest unless given."""
    if "gpu" in sweep:
        names = sweep["gpu"].unique()
        if gpu is None and len(names) > 1:
            raise FabriclabError(f"the sweep holds several GPUs; choose one with gpu=: {', '.join(names)}")
        if gpu not in (None, *names):
            raise unknown("gpu", gpu, names)
        sweep = sweep[sweep["gpu"] == (gpu or names[0])]
    if "memory_mhz" in sweep:
        clocks = sweep["memory_mhz"].unique()
        if memory_mhz not in (None, *clocks):
            listed = ", ".join(f"{each:g}" for each in clocks)
            raise FabriclabError(f"memory_mhz: the sweep has no run at {memory_mhz:g}; it has {listed}")
        sweep = sweep[sweep["memory_mhz"] == (memory_mhz or clocks.max())]
    return sweep


class Curve:
    """One kernel's `measured` clocks, with the median `times` and `powers` of the runs at each."""

    def __init__(self, clocks: Numeric, times: Numeric, energies: Numeric) -> None:
        self.measured = np.unique(clocks)
        runs = np.where(clocks == self.measured[:, None], 1.0, np.nan)
        self.times, self.powers = np.nanmedian([runs * times, runs * energies / times], axis=2)

    def time(self, clocks: Numeric) -> Numeric:
        """Timers are precise, and a kernel bends where memory takes over, so a + b / f is taken piecewise."""
        return np.interp(-1 / clocks, -1 / self.measured, self.times)

    def power(self, clocks: Numeric) -> Numeric:
        """Power meters are noisy, and a plan would chase each lucky reading, so one law is fitted to them all."""
        from scipy.optimize import nnls  # slow to import

        def terms(at: Numeric) -> Numeric:
            return (at[:, None] / self.measured[-1]) ** POWERS

        if len(self.measured) <= len(POWERS):
            return np.interp(clocks, self.measured, self.powers)
        return terms(clocks) @ nnls(terms(self.measured) / self.powers[:, None], np.ones(len(self.powers)))[0]


def shared_clocks(curves: dict[str, Curve]) -> Numeric:
    """The measured clocks that lie within every kernel's range."""
    slowest = max(curves, key=lambda name: curves[name].measured[0])
    fastest = min(curves, key=lambda name: curves[name].measured[-1])
    low, high = curves[slowest].measured[0], curves[fastest].measured[-1]
    if low > high:
        raise FabriclabError(
            f"the kernels share no clock: {fastest} was measured up to {high:g} MHz, and {slowest} from {low:g} MHz"
        )
    clocks = np.unique(np.concatenate([curve.measured for curve in curves.values()]))
    return clocks[(low <= clocks) & (clocks <= high)]
