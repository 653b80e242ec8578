"""Takes the counted messages out of a job's timed runs, which leaves its work."""

import math
from typing import Any

import numpy as np
import pandas as pd

from fabriclab.core.model import Model
from fabriclab.core.parameters import Array
from fabriclab.md.calibration.description import three
from fabriclab.md.formulas import job as symbols
from fabriclab.md.inputs.job import triple
from fabriclab.md.inputs.patterns import Size, system_of
from fabriclab.md.inputs.timed_runs import GRID, WORK, cost_per_atom

COSTS = ("cost_per_atom", "point_cost", "integration_cost")
_TIMERS = ["step_time", "pair_time", "bond_time", "kspace_time"]
_SCALES = np.geomspace(1, 1e-3, 700)  # factors on the messages' times, tried in turn until the work fits in the step
_LEAST_WORK = 0.02  # of a step: what no part's work may fall below


def layout_of(step: Any, run: pd.Series) -> dict[str, float]:
    """How one run was laid out, and how its ghosts and its mesh compare with the model's."""
    grid, mesh, pme_ranks = three(run, "grid"), three(run, "mesh"), int(run.fillna(0).get("pme_ranks", 0))
    system = system_of(step.job, Size(*map(step.relaxed({"ranks": run["ranks"]}).setting, Size._fields)))
    if grid and math.prod(grid) + pme_ranks == run["ranks"]:
        system = system._replace(grid=triple(grid), pme_ranks=pme_ranks)
    else:
        system = step.job.layout(system)
    expected, logged = step.job.ghosts(system), run.get("ghosts", np.nan)
    return {
        "ranks": run["ranks"],
        "atoms": step.atoms,
        "measured": 1,
        "pme_ranks": system.pme_ranks,
        **dict(zip(GRID, triple(system.grid), strict=True)),
        "ghost_scale": logged / expected if expected and logged > 0 else 1,
        "mesh_scale": math.prod(mesh) / math.prod(system.mesh) if mesh and system.mesh else 1,
        "message_scale": 1,
        **dict.fromkeys(WORK, 0),
    }


def message_times(step: Model, layouts: pd.DataFrame) -> pd.DataFrame:
    """A row a run, and a column for each phase of messages."""
    sheet = step.replace(ranks=layouts["ranks"].to_numpy(), timed_runs=layouts).predict().sheet
    phases = ["halo", "force_return", "transposes", "other_exchanges", "reductions"]
    return pd.DataFrame({phase: sheet[symbols.LENGTHS[phase]] + np.zeros(len(layouts)) for phase in phases})


def expected_timers(step: Model, ranks: Array) -> pd.DataFrame:
    """What logs at those counts of ranks would show, by the model: means over all the ranks."""
    sheet = step.replace(ranks=ranks).predict().sheet
    on_mesh = sheet[symbols.LENGTHS["pme"]] + sheet[symbols.LENGTHS["transposes"]]
    return pd.DataFrame(
        {
            "step_time": sheet[step.metric("step_time").symbol],
            "pair_time": sheet[symbols.LENGTHS["forces"]] * sheet[symbols.P_atoms] / ranks,
            "kspace_time": on_mesh * sheet[symbols.P_mesh] / ranks,
        }
    )


def with_work(
    layouts: pd.DataFrame, timers: pd.DataFrame, messages: pd.DataFrame, has_mesh: bool, most: float = 1
) -> pd.DataFrame:
    """The layouts with the work that makes each run's step as long as it was."""
    step, pair, bond, kspace = timers.reindex(columns=_TIMERS).astype(float).fillna(0).to_numpy().T
    ranks, apart = layouts[["ranks", "pme_ranks"]].to_numpy(float).T
    # A row for each scale of the messages that is tried, and a column for each run.
    sent = {phase: most * _SCALES[:, None] * times.to_numpy() for phase, times in messages.items()}
    halo, after = sent["halo"] + sent["force_return"], sent["other_exchanges"] + sent["reductions"]
    least = _LEAST_WORK * step
    # Timers are means over all the ranks, and with PME ranks only some of them do each part.
    pme = np.maximum(kspace * ranks / np.where(apart > 0, apart, ranks) - sent["transposes"], least) * has_mesh
    on_mesh = pme + sent["transposes"]
    all_that_is_left = np.maximum(step - halo - after - on_mesh * (apart == 0) - 2 * least, least)
    forces = np.where(pair > 0, (pair + bond) * ranks / (ranks - apart), all_that_is_left)
    other = step - after - np.where(apart > 0, np.maximum(halo + forces, on_mesh), halo + forces + on_mesh)
    # Where the count leaves no time for the other work, the messages cannot have taken that long.
    is_possible = other >= np.minimum(least, other[-1] / 2)
    chosen = np.where(is_possible.any(axis=0), is_possible.argmax(axis=0), -1), np.arange(len(step))
    work = {"force_time": forces[chosen], "pme_time": pme[chosen], "other_time": np.maximum(other[chosen], 1e-6 * step)}
    return layouts.assign(message_scale=most * _SCALES[chosen[0]], **work)


def costs_of(runs: pd.DataFrame, mesh_points: float) -> dict[str, float]:
    """The `Timestep` parameters for the work, as in the most efficient run."""
    force, pme, other = (cost_per_atom(runs, part).min() for part in WORK)
    return dict(zip(COSTS, (force, pme / (mesh_points or 1), other), strict=True))
