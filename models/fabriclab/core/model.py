"""The one shape that every model has, and on which every verb relies."""

import copy
import dataclasses
import inspect
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import sympy as sp

from fabriclab.core import display, simulation
from fabriclab.core.errors import FabriclabError, located, unknown
from fabriclab.core.formulas import Formula
from fabriclab.core.parameters import Nested, Number, Numeric, Parameter, Plugin
from fabriclab.core.results import Prediction, Simulation
from fabriclab.core.simulation import Plan, Run, setting
from fabriclab.core.traits import Evidence, Fitting, Metric


@dataclasses.dataclass(init=False, repr=False, eq=False, frozen=True)
class Model:
    """A frozen dataclass of parameters, with a closed form and a simulator for the same metrics.

    A subclass declares its parameters and `metrics`, and writes `formulas` and `play`. The rest is optional.
    """

    metrics: ClassVar[Sequence[Metric]] = ()
    assumptions: ClassVar[Sequence[str]] = ()
    evidence: ClassVar[Evidence] = Evidence("unchecked", "The model states no evidence.")
    fitting: ClassVar[Fitting] = Fitting()
    usual_axis: ClassVar[str] = ""  # what `explore` plots against, if not the first number

    # What a model writes

    def formulas(self) -> Iterable[Formula]:
        """The closed form, as formulas that lead from the parameters' symbols to the metrics'."""
        raise NotImplementedError(f"{type(self).__name__} has no formulas")

    def play(self, run: Run) -> Mapping[str, float]:
        """Play out the mechanism once, without the formulas, and measure the metrics."""
        raise FabriclabError(f"{type(self).__name__} has no simulator")

    def plan(self, length: int | None) -> Plan:
        """The size of a simulation of that length, or of the length that suits these parameters."""
        return Plan(length or 100_000, events=length or 100_000)

    def check(self) -> None:
        """Raise FabriclabError if parameters that are each valid do not go together."""

    def caveats(self) -> Iterable[tuple[Numeric, str]]:
        """Pairs of a condition and what it means for the closed form."""
        return ()

    def tabulate(self) -> dict[str, pd.DataFrame]:
        """The closed form's tables."""
        return {}

    def givens(self) -> dict[sp.Symbol, Numeric]:
        """The values from which the formulas start. Extend it to bring in a nested model's results."""
        values = ((kind, getattr(self, name)) for name, kind in self._own().items())
        return {kind.symbol: value for kind, value in values if isinstance(kind, Number) and value is not None}

    # What a user calls

    def __init__(self, **values: Any) -> None:
        vars(self).update({name: kind.default for name, kind in self._own().items()})
        self._set(values)

    def replace(self, **values: Any) -> Self:
        """A copy with other values. None stands for the default, and `**{"a.b": 1}` reaches into a nested model."""
        other = copy.copy(self)
        other._set(values)
        return other

    def predict(self) -> Prediction:
        """The closed form, at every point if parameters are arrays."""
        return Prediction(self)

    def simulate(
        self,
        seed: int = 0,
        *,
        length: int | None = None,
        replications: int | None = None,
        max_events: float | str = simulation.MAX_EVENTS,
        max_memory: float | str = simulation.MAX_MEMORY,
        progress: bool = False,
    ) -> Simulation:
        """The event simulation: each metric's mean over independent replications, with a 95% interval.

        `length` is what one replication counts after its warm-up. Work past the two limits is refused beforehand.
        """
        seed = setting("seed", seed, whole=True, at_most=2**53)
        points = list(self.points())
        plans = [point.checked_plan(length, replications, max_events, max_memory) for point in points]
        rows: list[dict[str, float]] = []
        caveats: dict[str, Numeric] = {}
        for index, (point, plan) in enumerate(zip(points, plans, strict=True)):
            samples, runs = simulation.replicate(point.play, plan, seed, progress)
            rows.append({})
            for metric in (metric for metric in self.metrics if metric.simulated):
                mean, low, high = simulation.interval([sample[metric.name] for sample in samples])
                ends = max(low, 0.0) if mean >= 0 else low, min(high, 1.0) if metric.share else high
                rows[-1] |= {metric.name: mean, f"{metric.name}_low": ends[0], f"{metric.name}_high": ends[1]}
            for text in (text for run in runs for text in run.caveats):
                caveats.setdefault(text, np.zeros(self.array_shape, bool)).flat[index] = True
        values = {name: np.reshape([row[name] for row in rows], self.array_shape) for name in rows[0]}
        return Simulation(self, values, {} if self.array_shape else simulation.mean_tables(runs), caveats)

    # What the verbs read

    @classmethod
    def model_name(cls) -> str:
        """The name on the command line and in saved fits."""
        if cls.__module__.startswith("fabriclab."):
            return re.sub("(?<!^)(?=[A-Z])", "-", cls.__name__).lower()
        return f"{cls.__module__}:{cls.__qualname__}"

    @classmethod
    def parameters(cls) -> dict[str, Parameter]:
        """Every parameter's declaration, with a nested model's under dotted names."""
        return dict(cls._flat())

    @classmethod
    @cache
    def _flat(cls) -> dict[str, Parameter]:
        flat: dict[str, Parameter] = {}
        for name, kind in cls._own().items():
            if not isinstance(kind, Nested):
                flat[name] = kind
            if isinstance(kind, Nested | Plugin):
                flat |= {f"{name}.{inner}": each for inner, each in kind.inner().items()}
        return flat

    @classmethod
    def parameter(cls, name: str) -> Parameter:
        if name not in (parameters := cls._flat()):
            raise unknown(f"{cls.__name__} parameter", name, parameters)
        return parameters[name]

    @classmethod
    def numeric_parameter(cls, name: str) -> Number:
        if not isinstance(kind := cls.parameter(name), Number):
            raise FabriclabError(f"{name} is not a number; it takes {kind.valid}")
        return kind

    @classmethod
    def metric(cls, name: str) -> Metric:
        if name not in (metrics := {metric.name: metric for metric in cls.metrics}):
            raise unknown(f"{cls.__name__} metric", name, metrics)
        return metrics[name]

    def settings(self) -> dict[str, Any]:
        """Every parameter's value, under the names of `parameters`. Those of what is not plugged in are None."""
        return dict.fromkeys(self._flat()) | self.in_use()

    def in_use(self) -> dict[str, Any]:
        """`settings`, without the parameters of what is not plugged in."""
        flat: dict[str, Any] = {}
        for name, kind in self._own().items():
            value = getattr(self, name)
            if not isinstance(kind, Nested):
                flat[name] = kind.cell(value) if isinstance(kind, Plugin) else value
            if isinstance(value, Model):
                flat |= {f"{name}.{inner}": each for inner, each in value.in_use().items()}
        return {name: value for name, value in flat.items() if name in self._flat()}

    @property
    def array_shape(self) -> tuple[int, ...]:
        """The shape to which the parameters broadcast: () for a single point."""
        return np.broadcast_shapes(*(value.shape for value in self._arrays().values()))

    def points(self) -> Iterator[Self]:
        """The model at each point of its arrays in turn."""
        arrays = {name: np.broadcast_to(value, self.array_shape) for name, value in self._arrays().items()}
        for index in np.ndindex(self.array_shape):
            values = {name: float(array[index]) for name, array in arrays.items()}
            counts = [
                name for name, value in values.items() if self.numeric_parameter(name).whole and value.is_integer()
            ]
            yield self.relaxed(values | {name: int(values[name]) for name in counts})

    def predict_along(self, parameter: str, values: Numeric, metric: str) -> Numeric:
        """The metric at each value of one parameter, and nan at those that do not go with the other parameters."""
        try:
            return self.replace(**{parameter: values}).predict()[metric]
        except FabriclabError:
            if not np.ndim(values):
                return np.nan
            return np.array([self.predict_along(parameter, each, metric) for each in values])

    def relaxed(self, values: Mapping[str, Any]) -> Self:
        """A copy with unchecked values, for searches that pass between whole numbers."""
        other = copy.copy(self)
        for name, value in values.items():
            outer, dot, inner = name.partition(".")
            vars(other)[outer] = getattr(other, outer).relaxed({inner: value}) if dot else value
        return other

    def checked_plan(
        self,
        length: int | None = None,
        replications: int | None = None,
        max_events: float | str = simulation.MAX_EVENTS,
        max_memory: float | str = simulation.MAX_MEMORY,
    ) -> Plan:
        """The plan of a simulation at a single point, or an error if it is too large."""
        plan = self.plan(None if length is None else int(setting("length", length, whole=True, at_least=1)))
        if replications is not None:
            count = setting("replications", replications, whole=True, at_least=2, at_most=10_000)
            plan = plan._replace(replications=count if plan.replications > 1 else 1)
        simulation.refuse_if_too_large(plan, max_events, max_memory)
        return plan

    # The machinery

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(cls, init=False, repr=False, eq=False, frozen=True, kw_only=True)
        # Not the cached `_own`: a class that is sent to a worker is made empty there, and gets its fields afterwards.
        own = {field.name: field.metadata["parameter"] for field in dataclasses.fields(cls)}
        if taken := [name for name in own if hasattr(Model, name)]:
            raise TypeError(f"{cls.__name__} cannot have a parameter called {taken[0]!r}: Model uses that name")
        keyword = inspect.Parameter.KEYWORD_ONLY
        arguments = [inspect.Parameter(name, keyword, default=kind.default) for name, kind in own.items()]
        cls.__signature__ = inspect.Signature(arguments)  # type: ignore[attr-defined]

    @classmethod
    @cache
    def _own(cls) -> dict[str, Parameter]:
        return {field.name: field.metadata["parameter"] for field in dataclasses.fields(cls)}

    def _givens_at_a_point(self) -> dict[sp.Symbol, Numeric]:
        if self.array_shape:
            raise FabriclabError(f"this needs a single point, but the model holds arrays: {self!r}")
        return self.givens()

    def _arrays(self) -> dict[str, Numeric]:
        return {name: value for name, value in self.in_use().items() if isinstance(value, np.ndarray)}

    def _set(self, values: Mapping[str, Any]) -> None:
        own = self._own()
        inner_values: dict[str, dict[str, Any]] = {}
        for name, value in values.items():
            kind = own.get(name) or self.parameter(name)
            outer, dot, inner = name.partition(".")
            if dot:
                inner_values.setdefault(outer, {})[inner] = value
            elif not (isinstance(kind, Plugin) and isinstance(value, str) and value == kind.cell(getattr(self, name))):
                with located(name):
                    vars(self)[name] = kind.default if value is None else kind.parse(value)
        for outer, inner_value in inner_values.items():
            with located(outer):
                vars(self)[outer] = self._inner_with(outer, inner_value)
        try:
            _ = self.array_shape
        except ValueError:
            shapes = ", ".join(f"{name} {value.shape}" for name, value in self._arrays().items())
            raise FabriclabError(f"the arrays do not broadcast together: {shapes}; `sweep` makes a grid") from None
        self.check()

    def _inner_with(self, name: str, values: Mapping[str, Any]) -> Any:
        kind, inner = self._own()[name], getattr(self, name)
        given = {key: value for key, value in values.items() if value is not None}
        if isinstance(kind, Plugin) and inner is None and given:
            if len(kind.classes) > 1:
                raise FabriclabError(f"{next(iter(given))} is given, so say which {name} it is: {kind.valid}")
            inner = kind.classes[0]()
        if inner is None:
            return None
        defaults = {key: self.parameter(f"{name}.{key}").default for key in values if key in inner.parameters()}
        # Where the host has no default of its own, the inner model knows best what None means.
        defaults = {key: None if value is inner.parameter(key).default else value for key, value in defaults.items()}
        return inner.replace(**defaults | given)

    def __repr__(self) -> str:
        return display.model_text(self)

    def _repr_markdown_(self) -> str:
        return display.model_markdown(self)
