"""Each kernel's measured time and power against the clock, from a sweep."""

from functools import cache
from typing import Any

import numpy as np
import pandas as pd

from fabriclab.core.errors import FabriclabError, located, unknown
from fabriclab.core.files import bundled
from fabriclab.core.parameters import Array, Name, Number, Parameter
from fabriclab.readers.tables import load_table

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

    def __init__(self, clocks: Array, times: Array, energies: Array) -> None:
        self.measured = np.unique(clocks)
        runs = np.where(clocks == self.measured[:, None], 1.0, np.nan)
        self.times, self.powers = np.nanmedian([runs * times, runs * energies / times], axis=2)


def of_kernels(sweep: pd.DataFrame, program: pd.DataFrame, lowest_mhz: float, name_lines: bool) -> dict[str, Curve]:
    """The curve of each kernel in the program. With `name_lines`, an error says where the program names the kernel."""
    rows, curves = sweep.groupby("kernel", sort=False).indices, {}
    runs = sweep[["core_mhz", "kernel_time_s", "energy_j"]].to_numpy(float)
    for name, line in program.drop_duplicates("kernel")[["kernel", "line"]].itertuples(index=False):
        if name not in rows:
            with located(f"program: line {line}" if name_lines else ""):
                raise unknown("kernel", name, rows)
        own = runs[rows[name]]
        if own[:, 0].max() < lowest_mhz:
            raise FabriclabError(f"{name} has no run from {lowest_mhz:g} MHz up; lower lowest_mhz")
        curves[name] = Curve(*own[own[:, 0] >= lowest_mhz].T)
    return curves


def shared_clocks(curves: dict[str, Curve]) -> Array:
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
