"""Two rivals timed in turn, so that a busy machine slows both alike."""

import statistics
import time
from collections.abc import Callable


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def medians(*rivals: Callable[[], float], rounds: int = 7) -> list[float]:
    """Each rival returns the seconds that it took. The first round warms up, and is dropped."""
    times = [[rival() for rival in rivals] for _ in range(rounds + 1)][1:]
    return [statistics.median(column) for column in zip(*times, strict=True)]
