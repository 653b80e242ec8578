"""Which phases of a timestep lie on its critical path."""

from collections.abc import Mapping

import pandas as pd

from fabriclab.core.formulas import Sheet
from fabriclab.md.formulas import cubes, job
from fabriclab.md.inputs.phases import Graph, of_cubes, of_job, starts


def cubes_timeline(sheet: Sheet, overlap: bool) -> pd.DataFrame:
    return timeline(of_cubes(overlap), {phase: float(sheet[symbol]) for phase, symbol in cubes.LENGTHS.items()})


def job_timeline(sheet: Sheet) -> pd.DataFrame:
    graph = of_job(has_pme_ranks=bool(sheet[job.P_pme]))
    return timeline(graph, {phase: float(sheet[symbol]) for phase, symbol in job.LENGTHS.items()})


def timeline(graph: Graph, lengths: Mapping[str, float]) -> pd.DataFrame:
    """Each phase's `slack` is how much longer it could take before the step does. The `critical` ones have none."""
    begins = starts(graph, lengths)
    backwards = {phase: tuple(each for each in graph if phase in graph[each]) for phase in reversed(list(graph))}
    after, total = starts(backwards, lengths), max(begins[phase] + lengths[phase] for phase in graph)
    table = pd.DataFrame({"phase": list(graph), "start": begins.values(), "time": [lengths[each] for each in graph]})
    slack = total - table["start"] - table["time"] - table["phase"].map(after)
    table = table.assign(slack=slack.where(slack > 1e-9 * total, 0), critical=slack <= 1e-9 * total)
    table.attrs["units"] = dict.fromkeys(["start", "time", "slack"], "s")
    return table[table["time"] > 0].reset_index(drop=True)
