"""A notebook over a grid of parameters, on all cores."""

import sys
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from typing import NamedTuple

from tqdm import tqdm

from fabriclab.core.errors import located
from fabriclab.core.files import PathLike
from fabriclab.core.simulation import cores
from fabriclab.lab import notebooks, points
from fabriclab.lab.record import recorded
from fabriclab.lab.sweep_folder import SweepFolder

_SECONDS_BETWEEN_TABLES = 2


class Tally(NamedTuple):
    kept: int  # finished by an earlier run
    ok: int
    failed: int


def sweep_notebook(name: PathLike, axes: Mapping[str, Sequence[str]], out: PathLike, jobs: int | None = None) -> Tally:
    """Run the points that the folder `out` lacks, or that failed before, and gather its results.csv."""
    import nbformat

    from fabriclab.lab.execution import Kernels

    notebook = notebooks.load(path := notebooks.find(name))
    with located(path.name):
        settings = notebooks.parameters(notebook)
        grid = points.grid(settings, axes)
    folder, kernels = SweepFolder(out), Kernels(path.resolve().parent)

    def run(point: points.Point) -> str:
        executed, error = kernels.run(notebook, point.passed)
        if not (error and kernels.stopped.is_set()):
            folder.keep(point, nbformat.writes(executed), {} if error else recorded(executed), error)
        return error

    with folder.claimed(path.name, notebooks.digest(notebook), points.defaults(settings), grid):
        missing = [point for point in grid if not folder.is_done(point)]
        kept, failed, collected = len(grid) - len(missing), 0, 0.0
        pool = ThreadPoolExecutor(jobs or cores())
        try:
            pending = {pool.submit(run, point): point for point in missing}
            with tqdm(total=len(grid), initial=kept, unit="point") as bar:
                while pending:
                    for future in wait(pending, 0.2, FIRST_COMPLETED).done:
                        point = pending.pop(future)
                        if error := future.result():
                            failed += 1
                            bar.write(f"failed: {point}: {error}", file=sys.stderr)
                        bar.update()
                        if time.monotonic() > collected + _SECONDS_BETWEEN_TABLES:
                            folder.collect()
                            collected = time.monotonic()
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
            kernels.stop()
            pool.shutdown()
            folder.collect()
    return Tally(kept, len(missing) - failed, failed)
