"""`explore`: sliders on a live plot."""

import base64
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fabriclab.core.errors import FabriclabError
from fabriclab.core.model import Model
from fabriclab.core.parameters import Choice, Number
from fabriclab.lab.pictures.curve import Curve, say
from fabriclab.lab.pictures.figures import Picture, themed
from fabriclab.study.cases import axis
from fabriclab.study.sweep import require_single

_POINTS = 120


def explore(
    model: Model,
    x: str | None = None,
    y: str | None = None,
    *,
    over: Any = None,
    sliders: Sequence[str] | None = None,
    draw: Callable[[Any, Any], object] | None = None,
) -> "Explorer":
    """A live plot of the metric `y` against the parameter `x`, at the values `over`; or else of `draw(model, axes)`.

    The defaults are the model's first metric and usual axis, a range round its value, and `sliders` for all
    its numbers and choices.
    """
    from fabriclab.lab.pictures.sliders import control

    require_single(model, "explore")
    kinds = {name: model.parameter(name) for name in model.in_use()}
    names = [name for name, kind in kinds.items() if isinstance(kind, Number | Choice)]
    for name in (chosen := [sliders] if isinstance(sliders, str) else names if sliders is None else sliders):
        if not isinstance(model.parameter(name), Number | Choice):
            raise FabriclabError(f"{name} can have no slider, since it is neither a number nor a choice")
    picture = Picture()
    if draw:
        return Explorer(model, chosen, picture, picture.axes.clear, lambda now: draw(now, picture.axes))

    x = x or model.usual_axis or next((name for name, kind in kinds.items() if isinstance(kind, Number)), "")
    model.numeric_parameter(x)
    values = _around(model, x) if over is None else axis(model, x, over).to_numpy(float)
    y = model.metric(y or model.metrics[0].name).name
    menu = control("metric", Choice(y, "What is plotted", [each.name for each in model.metrics]), y)
    with themed():
        curve = Curve(picture.axes, model, x, np.unique(values))
    return Explorer(model, chosen, picture, curve.clear, lambda now: curve.draw(now, menu.value), metric=menu)


def _around(model: Model, x: str) -> Any:
    from fabriclab.lab.pictures.sliders import reach

    kind = model.numeric_parameter(x)
    low, high = reach(kind, model.settings()[x], factor=30)
    values = np.geomspace(low, high, _POINTS) if low else np.linspace(0, high, _POINTS)[kind.positive :]
    return kind.parse(np.clip(values, low, high))


class Explorer:
    """The `controls` by name, and the `model` as they now set it."""

    def __init__(
        self,
        model: Model,
        names: Sequence[str],
        picture: Picture,
        clear: Callable[[], object],
        draw: Callable[[Model], object],
        **menus: Any,
    ) -> None:
        from fabriclab.lab.pictures.sliders import control

        self.model, self.picture, self._start, self._clear, self._draw = model, picture, model, clear, draw
        controls = {name: control(name, model.parameter(name), model.settings()[name]) for name in names}
        self._sliders = {name: each for name, each in controls.items() if each is not None}
        self.controls = menus | self._sliders
        self._handles: list[Any] = []
        self._lock = threading.Lock()
        with themed():
            draw(model)
        for each in self.controls.values():
            each.observe(self._redraw, "value")

    def _bundle(self, quickly: bool) -> dict[str, str]:
        return {"image/png": base64.b64encode(self.picture.png(quickly)).decode(), "text/plain": repr(self)}

    def _redraw(self, change: object) -> None:
        from fabriclab.lab.pictures.sliders import reading

        with self._lock:
            with themed():
                self._clear()
                try:
                    self.model = self._start.replace(**{name: reading(each) for name, each in self._sliders.items()})
                    self._draw(self.model)
                except FabriclabError as error:
                    say(self.picture.axes, [str(error)[:70], str(error)[70:]])
            bundle = self._bundle(quickly=True)
            for handle in self._handles:
                handle.update(bundle, raw=True)

    def _ipython_display_(self) -> None:
        from IPython.display import display as publish

        from fabriclab.lab.pictures.sliders import Panel

        publish(Panel(list(self.controls.values())))
        # The picture is an output of its own, not part of a widget, so a saved notebook keeps it.
        self._handles.append(publish(self._bundle(quickly=False), raw=True, display_id=True))

    def __repr__(self) -> str:
        return repr(self.picture)
