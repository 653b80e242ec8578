"""A fit put to work: its values in another model, and a warning where it is asked beyond its data."""

from typing import Any

import numpy as np
import pandas as pd

from fabriclab.core.errors import FabriclabError, warn
from fabriclab.core.model import Model
from fabriclab.core.parameters import Number
from fabriclab.study.fitted import Fit


def prefixes(model: Model, fitted: type[Model]) -> list[str]:
    """Where a model of the class `fitted` lies in `model`: "" for itself, "name." for a nested one."""
    if isinstance(model, fitted):
        return [""]
    inner = {name: value for name, value in vars(model).items() if isinstance(value, Model)}
    return [f"{name}.{rest}" for name, value in inner.items() for rest in prefixes(value, fitted)]


def values_for(model: Model, fit: Fit) -> dict[str, Any]:
    """The parameters of `model` that the fit sets. A namesake in an unrelated model is not one of them."""
    places = prefixes(model, type(fit.model))
    if not places:
        raise FabriclabError(f"this is a fit of {fit.model.model_name()}, which is no part of {model.model_name()}")
    return {place + name: value for place in places for name, value in fit.model.settings().items()}


def warn_beyond_data(fit: Fit, model: Model, cases: pd.DataFrame) -> None:
    """Say which cases lie outside the range that was measured."""
    for place in prefixes(model, type(fit.model)):
        for name, kind in fit.model.parameters().items():
            if name not in fit.data or not isinstance(kind, Number):
                continue
            asked = np.asarray(cases.get(place + name, model.settings()[place + name]), float)
            low, high = fit.data[name].min(), fit.data[name].max()
            if len(outside := asked[(asked < low) | (asked > high)]):
                warn(
                    f"{place}{name} = {kind.show(outside.max())} is an extrapolation: the fit's data run from "
                    f"{kind.show(low)} to {kind.show(high)}"
                )
