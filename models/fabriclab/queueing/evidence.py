"""How the queue compares with simulation, outside tables and papers' claims."""

from collections.abc import Iterator

import numpy as np

from fabriclab.queueing.queue import Queue
from fabriclab.study.evidence import OWN, Between, Row, Trial, Within


def queue(trial: Trial) -> Iterator[Row]:
    cases = trial.drawn(40, arrival_rate=Between(0.2, 0.8), service_cv=[0, 0.5, 1, 2]).assign(service_time=1)
    yield from trial.against_simulation("M/G/1 queues", cases, {"wait": Within(0.05)})
    if not trial.quick:
        yield _interval_coverage()


def _interval_coverage() -> Row:
    """For each metric of five exact queues: how far the share of seeds whose interval covers it lies from 95%."""
    errors = []
    for values in ({}, {"service_cv": 0}, {"service_cv": 2}, {"servers": 4}, {"buffer": 10}):
        model = Queue(arrival_rate=0.7 * values.get("servers", 1), service_time=1, **values)
        runs = [model.simulate(seed, length=20_000) for seed in range(100)]
        for name, exact in model.predict().items():
            if exact:
                covered = sum(bool(run[f"{name}_low"] <= exact <= run[f"{name}_high"]) for run in runs) / len(runs)
                errors.append(abs(covered - 0.95))
    return Row("95% interval", "simulation", "exact queues, 100 seeds", OWN, True, np.array(errors), Within(0.05))
