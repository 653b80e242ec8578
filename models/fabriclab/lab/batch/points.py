"""The points of a notebook sweep: text from the command line, converted to the values that the notebook expects."""

import hashlib
import itertools
import json
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from fabriclab.core import units
from fabriclab.core.errors import FabriclabError, located, unknown, warn
from fabriclab.lab.notebooks import Setting

MAX_POINTS = 100_000
_CONSTANTS = {"true": True, "false": False, "none": None, "inf": math.inf}


class Point(NamedTuple):
    passed: dict[str, Any]  # as the notebook gets them
    cells: dict[str, Any]  # as results.csv has them, in base units

    @property
    def key(self) -> str:
        """Equal points have one key, whatever the order of their names or the spelling of their numbers."""
        canonical = {name: _whole(value) for name, value in self.cells.items()}
        return hashlib.sha256(json.dumps(canonical, sort_keys=True).encode()).hexdigest()[:12]

    def __str__(self) -> str:
        return " ".join(f"{name}={value}" for name, value in self.passed.items()) or "the defaults"


def grid(settings: Mapping[str, Setting], axes: Mapping[str, Sequence[str]]) -> list[Point]:
    """Every distinct combination, the last name varying fastest."""
    columns = []
    for name, texts in axes.items():
        if name not in settings:
            raise unknown("notebook parameter", name, settings)
        for derived in (other for other, each in settings.items() if name in each.reads and other not in axes):
            warn(f"{derived} is worked out from {name} in the parameters cell, so it keeps its default; move it below")
        with located(name):
            columns.append([_value(text, settings[name]) for text in texts])
    if (count := math.prod(map(len, columns))) > MAX_POINTS:
        raise FabriclabError(f"the grid has {count} points, and the limit is {MAX_POINTS}; fl.sweep suits dense grids")
    points = [
        Point(*({name: pair[side] for name, pair in zip(axes, pairs, strict=True)} for side in (0, 1)))
        for pairs in itertools.product(*columns)
    ]
    return list({point.key: point for point in points}.values())


def defaults(settings: Mapping[str, Setting]) -> dict[str, Any]:
    """Each parameter's default as results.csv shows it, for the points that do not set that parameter."""
    values = {name: each.default for name, each in settings.items() if isinstance(each.default, str | int | float)}
    return {name: _value(str(value), settings[name])[1] for name, value in values.items()}


def _value(text: str, setting: Setting) -> tuple[Any, Any]:
    """The value for the notebook and the one for results.csv. The default's type says how `text` is read."""
    value: Any
    default = setting.default
    if isinstance(default, str):
        unit = _dimension(default)
        return text, units.parse(text, unit) if unit and units.split(text) else text
    if text.lower() in _CONSTANTS:
        value = _CONSTANTS[text.lower()]
    elif isinstance(default, list | tuple):
        value = [_value(each, setting._replace(default=next(iter(default), None)))[0] for each in text.split()]
        return value, " ".join(map(str, value))
    elif re.fullmatch(r"[+-]?\d+", text):
        value = int(text)
    elif quantity := units.read_quantity(text):
        stated = _dimension("1 " + re.split(r"[\s,;:]", setting.comment.strip("[("))[0].rstrip("])"))
        number = units.parse(text, stated) if stated else quantity[0]
        value = number if isinstance(default, float) else _whole(number)
    else:
        value = text
    return value, value


def _dimension(text: str) -> str:
    try:
        return (units.read_quantity(text) or (0, ""))[1]
    except FabriclabError:
        return ""


def _whole(value: Any) -> Any:
    return int(value) if isinstance(value, float) and value.is_integer() and abs(value) < 2**53 else value
