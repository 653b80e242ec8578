"""`read`: measurements from any number of files, as one tidy table in base units."""

import glob
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from fabriclab.core import units
from fabriclab.core.errors import FabriclabError, located, nearest, unknown, warn
from fabriclab.core.files import PathLike, bundled
from fabriclab.core.parameters import Number, Parameter
from fabriclab.readers.csv import read_csv

# The columns that mean the same for every model, and so can be checked before one is named.
MEASURED: dict[str, Parameter] = {
    "size": Number(None, "Bytes in a message", unit="B"),
    "time": Number(None, "Time that an operation took", unit="s"),
    "bandwidth": Number(None, "Bytes a second", unit="B/s"),
    "message_rate": Number(None, "Messages a second", unit="op/s"),
    "connections": Number(None, "Open connections", whole=True, at_least=1),
    "ranks": Number(None, "MPI ranks", whole=True, at_least=1),
    "hit_ratio": Number(None, "Share of lookups that hit", at_most=1),
    "miss_ratio": Number(None, "Share of lookups that miss", at_most=1),
}


def read(*files: PathLike | Iterable[PathLike], **supplied: Any) -> pd.DataFrame:
    """Measurements from CSV files, folders of them or glob patterns, as one table in base units.

    `name=value` supplies what the files lack: it adds that column, or fills its blank cells.
    """
    return read_as(MEASURED, files, supplied)


def dataset(name: str) -> pd.DataFrame:
    """One of the tables of outside evidence that ship with fabriclab, such as `rnic_rate`."""
    paths = {path.stem: path for path in sorted(bundled("data").glob("*.csv"))}
    if name not in paths:
        raise unknown("dataset", name, paths)
    return read_csv(paths[name], MEASURED).reset_index(drop=True)


def read_as(known: Mapping[str, Parameter], files: Iterable[Any], supplied: Mapping[str, Any]) -> pd.DataFrame:
    """`read`, with the columns in `known` checked."""
    frames = []
    stated: dict[str, str] = {}
    for path in _paths(files):
        frames.append(frame := read_csv(path, known))
        for name, unit in frame.attrs["units"].items():
            if stated.setdefault(name, unit) != unit:
                raise FabriclabError(f"{path}: {name} is in {unit!r} here, but in {stated[name]!r} in an earlier file")
        if "file" not in frame:
            frame.insert(0, "file", path)
    if not frames:
        raise FabriclabError("name at least one file to read")
    table = pd.concat(frames, ignore_index=True)
    table.attrs["units"] = stated
    for name, value in supplied.items():
        if name not in known and name not in table and (meant := nearest(name, [*known, *table], cutoff=0.8)):
            raise unknown("column", name, [meant, *sorted({*known, *table} - {meant})])
        with located(name):
            value = known[name].cell(known[name].parse(value)) if name in known else _undeclared(value)
        if name in table and table[name].notna().all():
            warn(f"{name}={value} was not used, since every row has its own")
        table[name] = table[name].astype(object).fillna(value).infer_objects() if name in table else value
    return table


def _undeclared(value: Any) -> Any:
    quantity = units.read_quantity(value) if isinstance(value, str) else None
    return value if quantity is None else int(quantity[0]) if quantity[0].is_integer() else quantity[0]


def _paths(files: Iterable[Any]) -> Iterable[str]:
    for file in files:
        if isinstance(file, list | tuple | set) or hasattr(file, "__next__"):
            yield from _paths(file)
        elif not isinstance(file, str | os.PathLike):
            raise FabriclabError(f"expected the path of a file, not a {type(file).__name__}")
        elif os.path.isdir(path := os.path.expanduser(file)):  # noqa: PTH111, PTH112 (pathlib raises on odd names)
            found = [str(each) for each in sorted(Path(path).iterdir()) if each.suffix.lower() in {".csv", ".tsv"}]
            if not found:
                raise FabriclabError(f"{file}: the folder holds no CSV file")
            yield from found
        else:
            # A pattern that matches nothing stands, so that reading it says which file is missing.
            yield from [path] if os.path.exists(path) else sorted(glob.glob(path, recursive=True)) or [path]  # noqa: PTH110, PTH207
