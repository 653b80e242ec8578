"""A fit by a search that the model brings, for a parameter that is no number."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from fabriclab.core.errors import FabriclabError
from fabriclab.core.model import Model
from fabriclab.core.traits import Estimate, Found
from fabriclab.study.fitting.result import Fit
from fabriclab.study.fitting.scoring import errors, folds, scored


def fit_by_search(
    model: Model, rows: pd.DataFrame, name: str, choices: Sequence[Mapping[str, Any]], fixed: Collection[str]
) -> Fit:
    """`choices` are the candidates. Of equals, the first listed wins."""

    def ranked(seen: pd.DataFrame) -> list[tuple[float, Found]]:
        found = [model.fitting.searches[name](model.replace(**choice), seen, fixed) for choice in choices]
        costs = [round(np.nansum(errors(each.model, seen) ** 2), 9) if choices[1:] else 0 for each in found]
        return sorted(zip(costs, found, strict=True), key=lambda pair: pair[0])

    def refits() -> Iterator[tuple[np.ndarray, Model]]:
        for fold in np.unique(fold_of := folds(model, rows, quick=True)):
            try:
                yield fold_of == fold, ranked(rows[fold_of != fold])[0][1].model
            except FabriclabError:
                continue  # too few rows are left

    (least, best), *others = ranked(rows)
    estimates = dict(best.estimates)
    for each in choices[0]:
        rivals = [best, *(found for cost, found in others if cost <= least * (1 + 4 / len(rows)))]
        shown = [str(found.model.settings()[each]) for found in rivals]
        doubt = f"{each} is not determined: {' and '.join(shown)} fit about equally well" if shown[1:] else ""
        estimates[each] = Estimate(best.model.settings()[each], None, None, doubt)
    return scored(best.model, estimates, list(best.notes), rows, refits())
