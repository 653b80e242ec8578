"""A control for each parameter, read from its declaration."""

import math
from typing import Any

import ipywidgets
import numpy as np
import pandas as pd

from fabriclab.core.parameters import Choice, Number, Parameter

UNSET = "none"  # a slider cannot hold None
_ROUND = (1, 1.2, 1.5, 2, 2.5, 3, 4, 5, 6, 8)


def slider_range(kind: Number, value: float | None, factor: float = 10) -> tuple[float, float]:
    """A slider's ends: the parameter's declared span, widened to include `value`, or else `factor` times each way."""
    own = [value] if value is not None and math.isfinite(value) else []
    centre = next((each for each in [*own, kind.default] if each and math.isfinite(each)), 1)
    ends = [*own, *(kind.span or (centre / factor, centre * factor))]
    return max(min(ends), kind.at_least), min(max(ends), kind.at_most)


def stops(kind: Number, value: float | None) -> list[float]:
    """Round values across the slider's range, its present value among them."""
    low, high = slider_range(kind, value)
    if kind.whole:
        rounds = [2.0**power * step for power in range(63) for step in (1, 1.5)] + list(range(9))
        rounds = [each for each in rounds if each % 1 == 0]
    elif low == 0:
        rounds = list(np.linspace(0, high, 21))
    else:
        powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
        rounds = [float(f"{step}e{power}") for power in powers for step in _ROUND]
    inside = [each for each in rounds if low <= each <= high] + [math.inf] * bool(kind.infinite)
    # Of values that are displayed alike only one is kept: the model's own, if it is among them.
    return sorted({kind.show(each): each for each in [*inside, *([] if value is None else [value])]}.values())


def control(name: str, kind: Parameter, value: Any) -> Any:
    """A slider that shows units, a menu, or None for a list or a table."""
    looks = {"description": name, "tooltip": kind.meaning, "style": {"description_width": "9.5em"}}
    if isinstance(kind, Choice):
        if isinstance(value, pd.DataFrame) or value not in (None, *kind.options):
            return None
        return ipywidgets.Dropdown(options=list(kind.options), value=value, layout={"width": "24em"}, **looks)
    if isinstance(kind, Number):
        options = [(UNSET, UNSET)] * (kind.default is None) + [(kind.show(each), each) for each in stops(kind, value)]
        return ipywidgets.SelectionSlider(
            options=options, value=UNSET if value is None else value, layout={"width": "28em"}, **looks
        )
    return None


def reading(control: Any) -> Any:
    """The parameter value to which a slider or menu is set."""
    return None if isinstance(control, ipywidgets.SelectionSlider) and control.value == UNSET else control.value


class Panel(ipywidgets.Box):  # type: ignore[misc]
    """Controls in rows. Its text stands in for them where no kernel runs."""

    def __init__(self, controls: list[Any]) -> None:
        super().__init__(controls, layout={"flex_flow": "row wrap", "max_width": "58em"})

    def __repr__(self) -> str:
        return f"({len(self.children)} sliders and menus appear here when this cell is run in JupyterLab)"
