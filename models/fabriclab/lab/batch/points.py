"""The points of a notebook sweep: words from the command line as the values that the notebook expects."""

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
_WORDS = {"true": True, "false": False, "none": None, "inf": math.inf}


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
    for name, words in axes.items():
        if name not in settings:
            raise unknown("notebook parameter", name, settings)
        for derived in (other for other, each in settings.items() if name in each.reads and other not in axes):
            warn(f"{derived} is worked out from {name} in the parameters cell, so it keeps its default; move it below")
        with located(name):
            columns.append([_value(word, settings[name]) for word in words])
    if (count := math.prod(map(len, columns))) > MAX_POINTS:
        raise FabriclabError(f"the grid has {count} points, and the limit is {MAX_POINTS}; fl.sweep suits dense grids")
    points = [
        Point(*({name: pair[side] for name, pair in zip(axes, pairs, strict=True)} for side in (0, 1)))
        for pairs in itertools.product(*columns)
    ]
    return list({point.key: point for point in points}.values())


def defaults(settings: Mapping[str, Setting]) -> dict[str, Any]:
    """The cells for a parameter that a point leaves alone."""
    values = {name: each.default for name, each in settings.items() if isinstance(each.default, str | int | float)}
    return {name: _value(str(value), settings[name])[1] for name, value in values.items()}


def _value(word: str, setting: Setting) -> tuple[Any, Any]:
    """What the notebook gets, and what the table does. The default says whether text or a number is expected."""
    value: Any
    default = setting.default
    if isinstance(default, str):
        unit = _dimension(default)
        return word, units.parse(word, unit) if unit and units.split(word) else word
    if word.lower() in _WORDS:
        value = _WORDS[word.lower()]
    elif isinstance(default, list | tuple):
        value = [_value(each, setting._replace(default=next(iter(default), None)))[0] for each in word.split()]
        return value, " ".join(map(str, value))
    elif re.fullmatch(r"[+-]?\d+", word):
        value = int(word)
    elif quantity := units.read_quantity(word):
        stated = _dimension("1 " + re.split(r"[\s,;:]", setting.comment.strip("[("))[0].rstrip("])"))
        number = units.parse(word, stated) if stated else quantity[0]
        value = number if isinstance(default, float) else _whole(number)
    else:
        value = word
    return value, value


def _dimension(text: str) -> str:
    try:
        return (units.read_quantity(text) or (0, ""))[1]
    except FabriclabError:
        return ""


def _whole(value: Any) -> Any:
    return int(value) if isinstance(value, float) and value.is_integer() and abs(value) < 2**53 else value
