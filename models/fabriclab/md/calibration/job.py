"""A `Timestep` that is a user's job: described by its logs, and as fast as its runs were."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fabriclab.core.errors import FabriclabError
from fabriclab.core.traits import Estimate
from fabriclab.md.calibration import corrections, work
from fabriclab.md.calibration.description import describe
from fabriclab.md.calibration.runs import CODES, code_of, listed, ranks_per_node_of, timestep_of, typical
from fabriclab.md.inputs.scaling import FEWEST, Series

# The runs' times already hold these effects.
_IN_THE_RUNS = {"imbalance": 0, "jitter": 0, "neighbour_cost": 0}
_FORECAST_AT = (2, 4, 8)  # times the largest count
_USUAL_NODE = 32  # ranks


class Calibration(NamedTuple):
    """`estimates` has what was fitted, and with a doubt what had to be assumed."""

    step: Any
    estimates: dict[str, Estimate]
    notes: list[str]


def calibrated(start: Any, runs: pd.DataFrame, given: Mapping[str, Any]) -> Calibration:
    """`start` is a `Timestep`, and `runs` are of one job. The `given` parameters override what the runs say."""
    runs = _with_code_and_atoms(typical(runs), given)
    values, assumed, notes = describe(runs.iloc[-1])
    values |= {"ranks": runs["ranks"].iloc[-1], "timestep": None if np.isnan(time := timestep_of(runs)) else time}
    if not (per_node := ranks_per_node_of(runs)):
        per_node = int(np.gcd.reduce([*runs["ranks"].astype(int), _USUAL_NODE]))
        assumed["ranks_per_node"] = "the runs do not state their nodes, and the cost of the network depends on it"
    elif len(others := runs[runs["nodes"] != np.ceil(runs["ranks"] / per_node)].dropna(subset="nodes")):
        notes.append(
            f"the runs on {listed(others['ranks'])} ranks are taken to have had {per_node} a node, as others did"
        )
    if not any(name.partition(".")[0] == "network" for name in given):
        assumed["network.latency"] = "no ping-pong of the runs' network was given as measured_on (--measured-on)"
    step = start.replace(**values | _IN_THE_RUNS | {"ranks_per_node": per_node, "timed_runs": None} | dict(given))

    layouts = pd.DataFrame([work.layout_of(step, run) for _, run in runs.iterrows()])
    messages = work.message_times(step, layouts)
    scale = corrections.message_scale(runs, layouts, messages, step.ranks_per_node)
    estimates = {}
    if "job.solver_iterations" in assumed.keys() - given.keys() and "network.latency" not in assumed:
        one_more = work.message_times(
            step.replace(**{"job.solver_iterations": step.job.solver_iterations + 1}), layouts
        )
        if found := corrections.solver_iterations(runs, scale * (one_more - messages).sum(axis=1)):
            estimates["job.solver_iterations"] = found
            step = step.replace(**{"job.solver_iterations": found.value})
            messages = work.message_times(step, layouts)

    step = _timed(step, work.with_work(layouts, runs, messages, step.setting("mesh_points") > 0, scale))
    if len(runs) >= FEWEST:
        step = _with_forecasts(step, Series.of(runs), scale)
    step = step.replace(**{name: given[name] for name in work.COSTS if name in given})
    fitted = [name for name in work.COSTS if name not in given and getattr(step, name)]
    estimates = {name: Estimate(getattr(step, name), None, None) for name in fitted} | estimates
    for name in (name for name in assumed if name not in {*given, *estimates}):
        value = step.settings()[name] if "." in name else step.setting(name)
        step = step if "." in name else step.replace(**{name: value})
        doubt = f"{name} is assumed to be {step.parameter(name).show(value)}: {assumed[name]}"
        estimates[name] = Estimate(value, None, None, doubt)
    if scale > 1:
        notes.append(
            f"by the logs' timers, messages take {scale:.2g} times as long as the ping-pong of one pair implies"
        )
    return Calibration(step, estimates, notes)


def _with_code_and_atoms(runs: pd.DataFrame, given: Mapping[str, Any]) -> pd.DataFrame:
    job = given.get("job")
    code = code_of(runs) or (job if job is None or isinstance(job, str) else job.model_name())
    if code not in CODES:
        raise FabriclabError(
            "the messages depend on the code, which these runs do not name. "
            "Give their logs, or add job=lammps or job=gromacs"
        )
    runs = runs.assign(code=code, **{name: given[name] for name in ["atoms"] if name in given})
    if "atoms" not in runs or not runs["atoms"].max() > 0:
        raise FabriclabError("the messages depend on the number of atoms, which these runs do not state. Add atoms=")
    return runs.assign(atoms=runs["atoms"].max())


def _timed(step: Any, timed_runs: pd.DataFrame) -> Any:
    return step.replace(timed_runs=timed_runs, **work.costs_of(timed_runs, step.setting("mesh_points")))


def _with_forecasts(step: Any, series: Series, scale: float) -> Any:
    """Adds runs at larger counts, as long as `forecast` expects: in backtests it beats extending each part alone."""
    ranks = series.ranks[-1] * np.array(_FORECAST_AT)
    if not len(ranks := ranks[ranks <= step.parameter("ranks").at_most]):
        return step
    step_times, last = series.step_time(ranks), step.timed_runs.iloc[-1]
    layouts = pd.DataFrame([work.layout_of(step, pd.Series({"ranks": each})) for each in ranks])
    layouts = layouts.assign(ghost_scale=last["ghost_scale"], mesh_scale=last["mesh_scale"], measured=0)
    timers = work.expected_timers(step, ranks)
    timers = timers.mul(step_times / timers["step_time"], axis=0)
    more = work.with_work(layouts, timers, work.message_times(step, layouts), step.setting("mesh_points") > 0, scale)
    return _timed(step, pd.concat([step.timed_runs, more], ignore_index=True))
