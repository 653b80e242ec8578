"""`rules`: the best modelled algorithms, as a file of dynamic rules for Open MPI's `tuned` component."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fabriclab.core import display, units
from fabriclab.core.errors import FabriclabError, unknown
from fabriclab.core.files import PathLike, write_atomically
from fabriclab.core.model import Model
from fabriclab.core.parameters import is_many
from fabriclab.engine.collectives import ALGORITHMS, our_name
from fabriclab.mpi.collective import Collective
from fabriclab.mpi.ranking import rank_algorithms
from fabriclab.readers.measurements import dataset
from fabriclab.study.cases import axis
from fabriclab.study.sweep import require_single

SIZES = [2**power for power in range(3, 29)]
# With fewer elements than ranks, Open MPI runs another algorithm in place of these.
_SPLIT_THE_VECTOR = ("ring", "rabenseifner", "scatter_allgather_ring")
_ELEMENT = 8  # bytes


@cache
def _ids() -> dict[str, dict[str, tuple[int, int]]]:
    """For each collective and modelled algorithm, Open MPI's numbers for the two."""
    known: dict[str, dict[str, tuple[int, int]]] = {}
    for row in dataset("open_mpi_algorithms").itertuples():
        if (name := our_name(row.collective, row.algorithm)) in ALGORITHMS[row.collective]:
            known.setdefault(row.collective, {})[name] = row.collective_id, row.algorithm_id
    return known


@dataclass(frozen=True, repr=False)
class Rules:
    """`choices` has the `algorithm` for each `collective`, `ranks` and `size`, and its `worst_slowdown`."""

    choices: pd.DataFrame

    @property
    def table(self) -> pd.DataFrame:
        """A row a rule: it holds from its `size`, in the model's meaning, up to the next."""
        choices = self.choices.sort_values(["collective", "ranks", "size"])
        blocks = choices.groupby(["collective", "ranks"])
        choices["size"] *= blocks.cumcount() > 0
        rule = (choices["algorithm"] != blocks["algorithm"].shift()).cumsum()
        return (
            choices.groupby(rule)
            .agg(dict.fromkeys(choices, "first") | {"worst_slowdown": "max"})
            .reset_index(drop=True)
        )

    @property
    def text(self) -> str:
        rules = self.table
        lines = [f"{rules['collective'].nunique()} # collectives"]
        for name, its_rules in rules.groupby("collective"):
            ids = _ids()[str(name)]
            lines += [f"{next(iter(ids.values()))[0]} # {name}", f"{its_rules['ranks'].nunique()} # communicator sizes"]
            for ranks, block in its_rules.groupby("ranks"):
                lines += [f"{ranks} # ranks", f"{len(block)} # rules: from bytes, algorithm, fan-out, segment bytes"]
                for size, algorithm in zip(
                    block["size"] * (ranks if name == "alltoall" else 1), block["algorithm"], strict=True
                ):
                    lines.append(f"{size} {ids[algorithm][1]} 0 0 # {algorithm}")
        return "\n".join(lines) + "\n"

    def save(self, path: PathLike) -> str:
        """Write the file, and return the flags of `mpirun` that load it."""
        write_atomically(path, self.text)
        where = shlex.quote(str(Path(path).resolve()))
        return f"--mca coll_tuned_use_dynamic_rules 1 --mca coll_tuned_dynamic_rules_filename {where}"

    def _rows(self) -> display.Rows:
        rows = [
            [
                each.collective,
                str(each.ranks),
                units.show(each.size, "B", binary=True),
                each.algorithm,
                f"{each.worst_slowdown:.2f}",
            ]
            for each in self.table.itertuples()
        ]
        return [["collective", "ranks", "from size", "algorithm", "worst slowdown"], *rows]

    def __repr__(self) -> str:
        return display.aligned(self._rows())

    def _repr_markdown_(self) -> str:
        return display.markdown_table(self._rows())


def rules(
    model: Model,
    /,
    *,
    collective: Any = None,
    ranks: Any = None,
    size: Any = None,
    arrivals: Sequence[str] | str | None = None,
) -> Rules:
    """Choose an algorithm for each collective, count of ranks and size, as a rules file for Open MPI.

    The algorithm chosen is the one that `rank_algorithms` puts first: the most robust to how the ranks arrive.

    Parameters
    ----------
    model : Collective
        The machine, at a single point: for example a fit to your own benchmarks.
    collective : str or list of str, optional
        The collectives to write rules for. The default is the model's own.
    ranks : int or list of int, optional
        The sizes of the communicators. The default is the model's own.
    size : float, str or list, optional
        The message sizes to compare the algorithms at. The default is 8 B, 16 B and so on up to 256 MiB.
    arrivals : str or list of str, optional
        The patterns of arrival to be robust against, as in `rank_algorithms`.

    Returns
    -------
    Rules
        Its `table` has a row for each rule, and its `text` is the file for Open MPI's `tuned` component. `save(path)`
        writes that file, and returns the flags of `mpirun` that load it.

    Examples
    --------
    >>> import fabriclab as fl
    >>> found = fl.rules(fl.Collective(), collective="allreduce", ranks=16, size=["8 B", "16 MiB"])
    >>> found.table["algorithm"].tolist()
    ['recursive_doubling', 'rabenseifner']
    """
    require_single(model, "rules")
    if not isinstance(model, Collective):
        raise FabriclabError(f"rules needs a Collective, not {model!r}")
    counts = np.unique(axis(model, "ranks", model.ranks if ranks is None else ranks))
    sizes = np.unique(axis(model, "size", SIZES if size is None else size))
    parts = []
    for each in collective if is_many(collective) else [collective or model.collective]:
        name = model.parameter("collective").parse(each)
        if name not in _ids():
            raise unknown("collective for a rules file", name, _ids())
        for count in counts:
            its_sizes = sizes[:1] if name == "barrier" else sizes
            enough = (its_sizes >= _ELEMENT * count) | (name == "allgather")
            for splits in np.unique(enough):
                names = [
                    each
                    for each in ALGORITHMS[name]
                    if each in _ids()[name] and (splits or each not in _SPLIT_THE_VECTOR)
                ]
                cases = model.replace(collective=name, algorithm=None, ranks=count, size=its_sizes[enough == splits])
                parts.append(
                    rank_algorithms(cases, arrivals, names).query("rank == 0").assign(collective=name, ranks=count)
                )
    choices = pd.concat(parts, ignore_index=True)[["collective", "ranks", "size", "algorithm", "worst_slowdown"]]
    return Rules(choices.astype({"size": "int64"}).drop_duplicates(ignore_index=True))
