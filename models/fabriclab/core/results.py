"""What `predict` and `simulate` return: metrics by name, with tables and caveats."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from fabriclab.core import display
from fabriclab.core.errors import FabriclabError, unknown
from fabriclab.core.formulas import Formula, Sheet
from fabriclab.core.parameters import Numeric

if TYPE_CHECKING:
    from fabriclab.core.model import Model

CAVEAT_SEPARATOR = " | "


class Result(Mapping[str, Numeric]):
    """Metrics as attributes or keys: floats, or arrays in the shape of the model's parameters."""

    model: "Model"

    @property
    @abstractmethod
    def tables(self) -> dict[str, pd.DataFrame]:
        """Values per channel, capacity or flow."""

    @property
    @abstractmethod
    def caveat_points(self) -> dict[str, Numeric]:
        """Each caveat, and the points to which it applies."""

    @property
    def caveats(self) -> list[str]:
        """Reasons to trust this result less than the model's stated tolerance."""
        return list(self.caveat_points)

    @property
    def saturated(self) -> Numeric:
        """Whether the system is overloaded, so that waits grow without bound."""
        metric = next((metric for metric in self.model.metrics if metric.saturates), None)
        return self._shaped(metric is not None and np.isinf(self[metric.name]))

    def __getattr__(self, name: str) -> Numeric:
        if name.startswith("_") or name == "model" or hasattr(type(self), name):
            return object.__getattribute__(self, name)
        if name not in list(self):
            raise AttributeError(str(unknown("metric", name, self)))
        return self[name]

    def __contains__(self, name: object) -> bool:
        return name in list(self)

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self]

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def _shaped(self, value: Numeric) -> Numeric:
        shape = self.model.array_shape
        if not shape:
            return np.asarray(value).item()
        return value if np.shape(value) == shape and value.flags.writeable else np.broadcast_to(value, shape).copy()

    def to_frame(self) -> pd.DataFrame:
        """A row a point: the parameters that are arrays, the metrics, and `saturated` and `caveat` if they apply."""
        columns = {name: value for name, value in self.model.settings().items() if isinstance(value, np.ndarray)}
        columns |= self
        if any(metric.saturates for metric in self.model.metrics):
            columns["saturated"] = self.saturated
        for text, points in self.caveat_points.items():
            before = columns.get("caveat", np.array("", dtype=object))
            columns["caveat"] = np.where(points, np.where(before == "", text, before + CAVEAT_SEPARATOR + text), before)
        return pd.DataFrame({name: np.ravel(self._shaped(value)) for name, value in columns.items()})

    def __repr__(self) -> str:
        return display.text_report(display.result_rows(self), display.remarks(self))

    def _repr_markdown_(self) -> str:
        return display.markdown_report(display.result_rows(self), display.remarks(self))


class Prediction(Result):
    """The closed form. A metric is worked out when it is first read, so a dense grid pays only for those it uses."""

    def __init__(self, model: "Model") -> None:
        self.model = model
        self.sheet = Sheet(model.formulas(), model.givens())

    def __getitem__(self, name: str) -> Numeric:
        symbol = {metric.name: metric.symbol for metric in self.model.metrics}[name]
        return self._shaped(self.sheet[symbol])

    def __iter__(self) -> Iterator[str]:
        return (metric.name for metric in self.model.metrics)

    def __reduce__(self) -> tuple[Any, ...]:
        return Prediction, (self.model,)

    @cached_property
    def tables(self) -> dict[str, pd.DataFrame]:
        return self.model.tabulate()

    @cached_property
    def caveat_points(self) -> dict[str, Numeric]:
        return {text: points for points, text in self.model.caveats() if np.any(points)}

    @property
    def formulas(self) -> list[Formula]:
        """The formulas that gave these values, in the model's order."""
        for metric in self.model.metrics:
            self.sheet[metric.symbol]
        return [formula for formula in self.sheet.formulas if formula in self.sheet.used]


class Simulation(Result):
    """Means over replications. Beside each metric `x`, `x_low` and `x_high` are the ends of its 95% interval."""

    def __init__(
        self,
        model: "Model",
        values: Mapping[str, Numeric],
        tables: dict[str, pd.DataFrame],
        caveat_points: dict[str, Numeric],
    ) -> None:
        self.model, self._values, self._tables, self._caveat_points = model, values, tables, caveat_points

    def __getitem__(self, name: str) -> Numeric:
        return self._shaped(self._values[name])

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    @property
    def tables(self) -> dict[str, pd.DataFrame]:
        return self._tables

    @property
    def caveat_points(self) -> dict[str, Numeric]:
        return self._caveat_points

    def interval(self, name: str) -> tuple[Numeric, Numeric]:
        if not self.model.metric(name).simulated:
            raise FabriclabError(f"{name} is not simulated; only the closed form gives it")
        return self[f"{name}_low"], self[f"{name}_high"]
