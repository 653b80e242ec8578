"""When each rank arrives at a collective."""

from collections.abc import Sequence
from typing import Literal, get_args

import numpy as np

from fabriclab.core.parameters import Array, Numeric

Pattern = Literal["together", "ascending", "descending", "last_delayed", "first_delayed", "random"]
Arrival = Pattern | Literal["listed"]
PATTERNS: tuple[Pattern, ...] = get_args(Pattern)


def delays_of(
    arrival: Arrival, listed: Sequence[float] | None, ranks: int, max_delay: float, rng: np.random.Generator
) -> Array:
    """Each rank's delay. Rising and falling delays are rounded down to whole nanoseconds."""
    rank, last = np.arange(ranks), max(ranks - 1, 1)
    match arrival:
        case "listed":
            return np.array(listed, float)
        case "random":
            return rng.uniform(0, max_delay, ranks)
        case "ascending" | "descending":
            share = rank if arrival == "ascending" else rank[::-1]
            return np.floor(max_delay * 1e9 * share / last + 1e-6) / 1e9
        case "last_delayed" | "first_delayed":
            return max_delay * (rank == (ranks - 1 if arrival == "last_delayed" else 0)).astype(float)
    return np.zeros(ranks)


def worth_comparing(arrival: Arrival, max_delay: Numeric) -> Sequence[Arrival]:
    """The listed delays if there are any, and otherwise every pattern that `max_delay` tells apart."""
    if arrival == "listed":
        return ["listed"]
    return PATTERNS if np.any(max_delay) else ["together"]
