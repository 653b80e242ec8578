"""`explore`: sliders on a live plot."""

import base64
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np

from fabriclab.core import display, units
from fabriclab.core.errors import FabriclabError
from fabriclab.core.model import Model
from fabriclab.core.parameters import Choice, Number
from fabriclab.lab.pictures import Picture, is_geometric, label, themed
from fabriclab.study.cases import axis
from fabriclab.study.sweep import require_single

_POINTS = 120


def explore(
    model: Model, x: str | None = None, y: str | None = None, *, over: Any = None, sliders: Sequence[str] | None = None
) -> "Explorer":
    """A live plot of the metric `y` against the parameter `x`, at the values `over`.

    The defaults are the model's first metric and usual axis, a range round its value, and `sliders` for all
    its numbers and choices.
    """
    require_single(model, "explore")
    kinds = model.parameters()
    x = x or model.usual_axis or next((name for name, kind in kinds.items() if isinstance(kind, Number)), "")
    model.numeric_parameter(x)
    names = [name for name, kind in kinds.items() if isinstance(kind, Number | Choice)]
    for name in (chosen := [sliders] if isinstance(sliders, str) else names if sliders is None else sliders):
        if not isinstance(model.parameter(name), Number | Choice):
            raise FabriclabError(f"{name} can have no slider, since it is neither a number nor a choice")
    values = _around(model, x) if over is None else axis(model, x, over).to_numpy(float)
    return Explorer(model, x, model.metric(y or model.metrics[0].name).name, np.unique(values), chosen)


def _around(model: Model, x: str) -> Any:
    from fabriclab.lab.sliders import reach

    kind = model.numeric_parameter(x)
    low, high = reach(kind, model.settings()[x], factor=30)
    values = np.geomspace(low, high, _POINTS) if low else np.linspace(0, high, _POINTS)[kind.positive :]
    return kind.parse(np.clip(values, low, high))


class Explorer:
    """The `controls` by name, and the `model` as they now set it."""

    def __init__(self, model: Model, x: str, y: str, values: Any, names: Sequence[str]) -> None:
        from fabriclab.lab.sliders import control

        self.model, self._start, self._x, self._values = model, model, x, values
        controls = {name: control(name, model.parameter(name), model.settings()[name]) for name in names}
        self._sliders = {name: each for name, each in controls.items() if each is not None}
        self._metric = control("metric", Choice(y, "What is plotted", [each.name for each in model.metrics]), y)
        self.controls = {"metric": self._metric, **self._sliders}
        self._handles: list[Any] = []
        self._lock = threading.Lock()
        self._starts: dict[str, Any] = {}
        self.picture = Picture()
        with themed():
            # A fixed layout spares each redraw a pass, and keeps the axes from jumping.
            self.picture.figure.set_layout_engine(None)
            self.picture.figure.subplots_adjust(0.11, 0.14, 0.97, 0.86)
            axes = self.picture.axes
            (self._before,) = axes.plot(
                values, np.zeros(len(values)), color=".65", linestyle="--", label="at the start"
            )
            (self._curve,) = axes.plot(values, np.zeros(len(values)), color="C0", label="now")
            (self._mark,) = axes.plot([], [], "o", color="C0")
            label(axes.xaxis, x, model.numeric_parameter(x).unit, is_geometric(values))
            axes.set_xlim(axes.get_xlim())
            axes.legend(loc="lower right", bbox_to_anchor=(1, 1), frameon=False, borderpad=0, labelspacing=0.2)
            self._update()
        for each in self.controls.values():
            each.observe(self._redraw, "value")

    def _along(self, model: Model, name: str) -> Any:
        values = model.predict_along(self._x, self._values, name)
        return np.where(np.isfinite(values), values, np.nan)

    def _update(self) -> None:
        from fabriclab.lab.sliders import reading

        axes, metric = self.picture.axes, self._start.metric(self._metric.value)
        if metric.name not in self._starts:
            self._starts[metric.name] = self._along(self._start, metric.name)
        self.model = self._start.replace(**{name: reading(each) for name, each in self._sliders.items()})
        result, at = self.model.predict(), self.model.settings()[self._x]
        before, curve, here = self._starts[metric.name], self._along(self.model, metric.name), result[metric.name]
        self._before.set_ydata(before)
        self._curve.set_ydata(curve)
        self._mark.set_data([np.nan if at is None else at], [here])
        # A curve that runs off to saturation must not flatten the rest of the picture.
        tops = [np.nanquantile(each, 0.93 if metric.saturates else 1) for each in (before, curve) if any(each > 0)]
        axes.set_ylim(0, 1.08 * max([*tops, here if np.isfinite(here) else 0]) or 1)
        label(axes.yaxis, metric.name, metric.unit)
        said = f"{units.show(here, metric.unit)} at {self._x} = {self.model.parameter(self._x).show(at)}"
        self._say([said, *display.remarks(result)[:1]])

    def _say(self, lines: Sequence[str]) -> None:
        shortened = (line if len(line) < 72 else f"{line[:69]}..." for line in lines)
        self.picture.axes.set_title(
            "\n".join(shortened), fontsize="small" if lines[1:] else None, parse_math=False, y=1
        )

    def _bundle(self, quickly: bool) -> dict[str, str]:
        return {"image/png": base64.b64encode(self.picture.png(quickly)).decode(), "text/plain": repr(self)}

    def _redraw(self, change: object) -> None:
        with self._lock:
            with themed():
                try:
                    self._update()
                except FabriclabError as error:
                    self._curve.set_ydata(np.full(len(self._values), np.nan))
                    self._mark.set_data([], [])
                    self._say([str(error)[:70], str(error)[70:]])
            bundle = self._bundle(quickly=True)
            for handle in self._handles:
                handle.update(bundle, raw=True)

    def _ipython_display_(self) -> None:
        from IPython.display import display as publish

        from fabriclab.lab.sliders import Panel

        publish(Panel(list(self.controls.values())))
        # The picture is an output of its own, not part of a widget, so a saved notebook keeps it.
        self._handles.append(publish(self._bundle(quickly=False), raw=True, display_id=True))

    def __repr__(self) -> str:
        return repr(self.picture)
