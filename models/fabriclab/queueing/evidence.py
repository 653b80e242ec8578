"""How the queue compares with simulation, outside tables and papers' claims."""

from collections.abc import Iterator

from fabriclab.study.evidence import Between, Row, Trial, Within


def queue(trial: Trial) -> Iterator[Row]:
    cases = trial.drawn(40, arrival_rate=Between(0.2, 0.8), service_cv=[0, 0.5, 1, 2]).assign(service_time=1)
    yield from trial.against_simulation("M/G/1 queues", cases, {"wait": Within(0.05)})
