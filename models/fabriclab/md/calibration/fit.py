"""`fit` for a `Timestep`, where the measurements are runs of LAMMPS or GROMACS."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from fabriclab.core.errors import FabriclabError, located, warn
from fabriclab.core.model import Model
from fabriclab.core.traits import FitToLogs
from fabriclab.md.calibration import runs as job_runs
from fabriclab.md.calibration.job import calibrated
from fabriclab.md.calibration.networks import load_network
from fabriclab.md.inputs.scaling import FEWEST
from fabriclab.study.fitting.result import Fit
from fabriclab.study.fitting.scoring import folds, scored

_FROM_THE_RUNS = {"ranks", "atoms", "timestep", "ranks_per_node", "network"}


def _suits(model: Any, rows: pd.DataFrame, by: str | None, free: Sequence[str], fixed: Mapping[str, Any]) -> bool:
    """Other measurements are fitted by least squares, with an equal cube for each rank."""
    others = [name for name in free if name != "job.solver_iterations"]
    if "measured_on" in fixed:
        if others:
            raise FabriclabError(f"{others[0]} cannot be free in a fit to a job's logs; set it as {others[0]}=VALUE")
        return True
    if others or not (model.job or "job" in fixed or job_runs.code_of(rows)):
        return False
    if by is None:
        try:
            job_runs.refuse_a_mixture(rows)
        except FabriclabError as error:
            warn(f"{error}. Together they fit only a rough model, in which each rank holds an equal cube")
            return False
    return True


def _given(model: Model, rows: pd.DataFrame, fixed: Mapping[str, Any]) -> dict[str, Any]:
    """The parameters that the user set: in a column, on the model that the fit starts from, or for the fit."""
    if {"measured_on", "network"} <= set(fixed):
        raise FabriclabError("a fit takes only the network that the runs used, as measured_on; `forecast` takes both")
    columns = [
        name for name in rows if name in model.parameters().keys() - _FROM_THE_RUNS and rows[name].nunique() == 1
    ]
    given = {name: rows[name].dropna().iloc[0] for name in columns}
    plain = type(model)(job=model.settings()["job"]).settings() | {"job": "none"}
    given |= {name: value for name, value in model.in_use().items() if not np.array_equal(value, plain[name])}
    given |= {name: value for name, value in fixed.items() if value is not None}
    for name in given.keys() & {"measured_on", "network"}:
        with located(name):
            given["network"] = load_network(given.pop(name))
    return given


def _fit(model: Model, rows: pd.DataFrame, fixed: Mapping[str, Any]) -> Fit:
    given = _given(model, rows, fixed)
    lacking = {name: given[name] for name in ("ranks", "timestep") if name in given and name not in rows}
    runs = job_runs.with_ranks_per_node(job_runs.usable(rows.assign(**lacking)), given)
    job_runs.refuse_a_mixture(runs)
    step, estimates, notes = calibrated(model, runs, given)
    counts = np.unique(runs["ranks"]).astype(int)
    summary = (
        f"the job is {job_runs.CODES[step.settings()['job']]} with {step.atoms:,} atoms, at ranks_per_node="
        f"{step.ranks_per_node}; the model is made to match its runs at ranks={','.join(map(str, counts))}"
    )
    data = runs[["ranks", "step_time"]].assign(atoms=step.atoms)
    fold_of = folds(model, data)
    unseen = [fold_of == fold for fold in np.unique(fold_of)] if len(counts) >= FEWEST else []
    refits = ((mask, calibrated(model, runs[~mask], given).step) for mask in unseen)
    return scored(step, estimates, [summary, *notes], data, refits)


FIT_TO_LOGS = FitToLogs(_suits, _fit)
