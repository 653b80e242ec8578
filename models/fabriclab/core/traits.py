"""What a model declares besides its parameters: its metrics, its evidence, and how it is fitted."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal, NamedTuple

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


class FitToLogs(NamedTuple):
    """A model's own way to fit logs that describe what ran, in place of least squares."""

    suits: Callable[..., bool]  # from the model, the rows, `by`, the free names and the fixed values
    fit: Callable[..., Any]  # from the model, one group's rows and the fixed values to a `Fit`


@dataclass(frozen=True)
class Fitting:
    """How `fit` calibrates a model."""

    free: Sequence[str] = ()
    # The parameters that a measurement must state, where a default would be a guess.
    needs: Sequence[str] = ()
    # Starting values for the free parameters, from the rows to fit. The default is the model's own values.
    guess: Callable[[pd.DataFrame], Mapping[str, Sequence[float]]] = lambda rows: {}
    # Discrete parameters, each tried at every value listed, or at those that a function gives for the model and rows.
    candidates: Mapping[str, Sequence[Any] | Callable[[Any, pd.DataFrame], Sequence[Any]]] = field(default_factory=dict)
    # Rows that agree in these columns are left out together. The default is every parameter's column.
    held_out_by: Sequence[str] = ()
    # For a parameter that stays fixed although one might expect it to be fitted: why.
    fixed_because: Mapping[str, str] = field(default_factory=dict)
    # From the rows as they were read, and the fixed values, to rows in the model's own terms.
    prepare: Callable[[Any, pd.DataFrame, Mapping[str, Any]], pd.DataFrame] = lambda model, rows, fixed: rows
    # The free parameters that have no effect on a model, given its other settings.
    idle: Callable[[Any], Collection[str]] = lambda model: ()
    # A column whose values are fitted apart, if there are several.
    apart_by: str = ""
    # For a free parameter that is no number: a search of the model's own, from a model, rows and the fixed names.
    searches: Mapping[str, Callable[[Any, pd.DataFrame, Collection[str]], "Found"]] = field(default_factory=dict)
    # A fit also fills the parameters of this base class in its other subclasses.
    shared_through: type | None = None
    to_logs: FitToLogs | None = None


class Estimate(NamedTuple):
    """A fitted value (nan if none can be found), its 95% interval, and why the data do not determine it, if so."""

    value: Any
    low: float | None
    high: float | None
    doubt: str = ""

    @property
    def unit(self) -> str:
        """Blank for a parameter, which has its own."""
        return ""


class SizeEstimate(Estimate):
    """Of a size that is no parameter of the model."""

    @property
    def unit(self) -> str:
        return "B"


class Found(NamedTuple):
    """What a model's own search gives: the fitted model, and what to say of it."""

    model: Any
    estimates: Mapping[str, Estimate]
    notes: Sequence[str] = ()
