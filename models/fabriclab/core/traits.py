"""What a model declares besides its parameters: its metrics, its evidence, and how it is fitted."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal

import pandas as pd
import sympy as sp

from fabriclab.core.parameters import Number


@dataclass(frozen=True)
class Metric:
    """A scalar that the closed form and the simulation both give.

    They agree if they differ by at most `tolerance` of the larger value plus `negligible`,
    a number or an expression. So a tolerance of 0.5 is a factor of two.
    """

    name: str
    meaning: str
    symbol: sp.Symbol
    unit: str = ""
    _: KW_ONLY
    tolerance: float = 0.0
    negligible: Any = 0
    higher_is_better: bool = False
    share: bool = False  # lies between 0 and 1, so its errors are differences and not ratios
    saturates: bool = False  # is infinite under overload
    simulated: bool = True  # False for advice or a bound, which only the closed form gives

    @property
    def kind(self) -> Number:
        """What a measurement of this metric may be."""
        return Number(None, self.meaning, self.symbol, self.unit, at_most=1 if self.share else float("inf"))


@dataclass(frozen=True)
class Evidence:
    """The strongest thing that a model was checked against."""

    kind: Literal["unchecked", "own simulation", "outside simulator", "hardware"]
    detail: str


@dataclass(frozen=True)
class Fitting:
    """How `fit` calibrates a model."""

    free: Sequence[str] = ()
    # The parameters that a measurement must state, where a default would be a guess.
    needs: Sequence[str] = ()
    # Starting values for the free parameters, from the rows to fit. The default is the model's own values.
    guess: Callable[[pd.DataFrame], Mapping[str, Sequence[float]]] = lambda rows: {}
    # Discrete parameters, each tried at every value listed.
    candidates: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    # Rows that agree in these columns are left out together. The default is every parameter's column.
    held_out_by: Sequence[str] = ()
    # For a parameter that stays fixed although one might expect it to be fitted: why.
    fixed_because: Mapping[str, str] = field(default_factory=dict)
