"""How the topologies compare with simulation, outside tables and papers' claims."""

from collections.abc import Iterator
from typing import Any

from fabriclab.study.evidence import (
    Between,
    Claim,
    Row,
    Trial,
    Within,
    published,
)
from fabriclab.study.fitting.result import load_fit


def _patterns(trial: Trial, **shapes: Any) -> Iterator[Row]:
    jobs = {
        "traffic": ["uniform", "permutation", "halo", "hot_spot", "all_to_all"],
        "placement": ["packed", "spread", "random"],
    }
    cases = trial.drawn(
        100, **shapes, **jobs, job_nodes=Between(8, 16), size=Between(256, 2**23), layout_seed=range(100)
    )
    yield from trial.against_simulation("random jobs", cases, {"completion_time": Within(0.2)})


def fat_tree(trial: Trial) -> Iterator[Row]:
    yield from _patterns(trial, arity=[4, 8], levels=[2, 3], taper=[1, 2, 4], routing=["static", "adaptive"])
    faults = {"buffers": Between(20, 60), "error_rate": Between(3e-4, 1e-2)}
    cases = trial.drawn(30, **faults, job_nodes=Between(5, 64), size=Between(512, 2**17), traffic=["permutation"])
    bounds = dict.fromkeys(["translation_time", "retransmission_time", "barrier_time"], Within(0.1))
    yield from trial.against_simulation("QsNet", cases, bounds, load_fit("qsnet").model)


def torus(trial: Trial) -> Iterator[Row]:
    yield from _patterns(trial, shape=["24", "8 8", "5 7", "4 4 4", "6 5 3"], routing=["deterministic", "adaptive"])


def dragonfly_plus(trial: Trial) -> Iterator[Row]:
    shapes = {"groups": Between(3, 8), "global_links": [1, 2, 3], "routing": ["minimal", "valiant", "adaptive"]}
    yield from _patterns(trial, **shapes)


def torus_claims(quick: bool) -> Iterator[Claim]:
    torus = load_fit("blue-gene-l").model.replace(shape="8 8 8", size=1e9)
    straight, diagonal = (
        torus.replace(traffic={"source": [0], "destination": [end]}).predict().bandwidth for end in (2, 2 + 16 + 128)
    )
    yield published("Blue Gene/L", "diagonal bandwidth gain", diagonal / straight, "from the link loads")


def fat_tree_claims(quick: bool) -> Iterator[Claim]:
    result = load_fit("qsnet").model.predict()
    for kind, time in (("hardware", result.barrier_time), ("software", result.software_barrier_time)):
        yield published("QsNet", f"{kind} barrier", time * 1e6, "the preset was set with it in view")
