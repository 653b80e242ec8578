"""How the connections and the turns are divided among priority classes, and how the classes' results add up."""

from collections.abc import Sequence
from typing import NamedTuple

import sympy as sp

from fabriclab.core.formulas import Formula
from fabriclab.rnic.formulas.cache import HITS, N, h, m

Np = sp.Symbol("N_p")  # connections in the top class
share_p = sp.Symbol("s_p")  # its share of the turns, if the user gives one
hp = sp.Symbol("h_p")  # its hit ratio

ONE_CLASS = Formula(hp, h, "Without priorities, all connections are in the top class")


class ClassSymbols(NamedTuple):
    """A symbol for each class in every field, the highest class first."""

    sizes: list[sp.Symbol]  # connections
    shares: list[sp.Symbol]  # of the turns
    miss_ratios: list[sp.Symbol]
    rates: list[sp.Symbol]
    latencies: list[sp.Symbol]


def class_symbols(middle: Sequence[int]) -> ClassSymbols:
    """The symbols of the top class, the `middle` ones and the lowest."""
    ranks = range(1, len(middle) + 3)
    return ClassSymbols(*([sp.Symbol(f"{letter}_{rank}") for rank in ranks] for letter in "NsmXL"))


def sizes_and_shares(middle: Sequence[int], share_given: bool) -> list[Formula]:
    classes = class_symbols(middle)
    sizes, shares, top = classes.sizes, classes.shares, classes.sizes[0]
    return [
        Formula(top, Np, "The top class's connections", where=Np > 0),
        Formula(top, N, ONE_CLASS.meaning),
        *(
            Formula(size, count * sp.Min(1, Np), "A middle class's connections")
            for size, count in zip(sizes[1:-1], middle, strict=True)
        ),
        Formula(sizes[-1], N - sum(sizes[:-1]), "The lowest class has the rest"),
        *[Formula(shares[0], share_p, "The top class's share of the turns", where=top < N)] * share_given,
        Formula(shares[0], top / N, "The top class has turns in proportion to its connections"),
        *(
            Formula(share, (1 - shares[0]) * size / sp.Max(1, N - top), "A lower class has its part of the other turns")
            for share, size in zip(shares[1:], sizes[1:], strict=True)
        ),
    ]


def totals(classes: ClassSymbols) -> list[Formula]:
    return [
        Formula(m, weighted(classes.shares, classes.miss_ratios), "Each class counts by its share of the turns"),
        HITS,
        Formula(hp, 1 - classes.miss_ratios[0], "The top class's hit ratio"),
    ]


def weighted(shares: Sequence[sp.Symbol], values: Sequence[sp.Symbol]) -> sp.Expr:
    return sum(share * value for share, value in zip(shares, values, strict=True))
