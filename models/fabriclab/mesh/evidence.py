"""How the mesh models compare with simulation, outside tables and papers' claims."""

from collections.abc import Iterator

from fabriclab.mesh.steady import Mesh
from fabriclab.readers.measurements import dataset
from fabriclab.study.evidence import ALL, MEDIAN, Between, Row, Trial, Within
from fabriclab.study.sweep import sweep

_PATTERNS = ["uniform", "transpose", "bitcomp", "neighbor", "tornado"]


def mesh(trial: Trial) -> Iterator[Row]:
    cases = dataset("mesh_latency").query("share_of_saturation <= 0.8 and burst_cycles.isna()")
    cases = cases.query("side <= 8") if trial.quick else cases
    yield from trial.taking(3).against_table("BookSim 2", cases, {"latency": (Within(0.1), Within(0.03))})
    routers = {"packet_flits": [1, 2, 4, 8], "virtual_channels": [1, 2, 4], "buffer_flits": [2, 4, 8, 16]}
    cases = trial.drawn(40, side=[4, 5, 6, 8], traffic=_PATTERNS, **routers, load=Between(0.1, 0.7))
    cases = trial.some(cases)
    cases = cases.assign(load=cases["load"] * sweep(Mesh(), cases.assign(load=0))["saturation_load"].to_numpy())
    yield from trial.against_simulation("random meshes", cases, {"latency": Within(0.1)})


def mesh_burst(trial: Trial) -> Iterator[Row]:
    yield from trial.against_table(
        "BookSim 2", dataset("mesh_burst"), {"finish_cycle": (Within(0.05, MEDIAN), Within(0, ALL))}
    )
    cases = trial.drawn(
        40, side=[4, 6, 8], traffic=[*_PATTERNS, "halo"], virtual_channels=[1, 2, 4], stride=Between(12, 40)
    )
    yield from trial.against_simulation("paced bursts", cases, {"finish_cycle": Within(0.1)})
