"""The folder of a notebook sweep. Each point is a file of its own, written last, so a kill loses no finished work."""

import json
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd

from fabriclab.core import files
from fabriclab.core.errors import FabriclabError, located
from fabriclab.lab.batch.points import Point
from fabriclab.lab.notebooks import succeeds
from fabriclab.readers.text import read_text

FORMAT_VERSION = 1
_OWN_COLUMNS = ("status", "error", "notebook")
_INFINITIES = {"inf": math.inf, "-inf": -math.inf}  # strict JSON stores them as text


def _with_infinities(values: dict[str, Any]) -> dict[str, Any]:
    return {name: _INFINITIES.get(str(value), value) for name, value in values.items()}


class SweepFolder:
    def __init__(self, path: files.PathLike) -> None:
        self.path = Path(path)
        self._manifest = self.path / "sweep.json"

    @contextmanager
    def claimed(self, name: str, digest: str, defaults: dict[str, Any], points: Sequence[Point]) -> Iterator[None]:
        """Hold the folder for a sweep of this notebook, and add the points to those that it lists."""
        import filelock

        with files.accessing(self.path, "write"):
            self.path.mkdir(parents=True, exist_ok=True)
            if not self._manifest.exists() and any(not each.name.startswith(".") for each in self.path.iterdir()):
                raise FabriclabError(f"{self.path}: the folder holds other files and no sweep; choose a new --out")
            try:
                lock = filelock.FileLock(self.path / ".lock", timeout=0).acquire()
            except filelock.Timeout:
                raise FabriclabError(f"{self.path}: another sweep is running in this folder") from None
        with lock:
            manifest: dict[str, Any] = {"notebook": name, "digest": digest, "defaults": defaults, "points": []}
            if self._manifest.exists():
                manifest = self._read_manifest()
            # A point that does not set a parameter uses its default, so the stored defaults must still hold.
            same_defaults = _with_infinities(manifest["defaults"]).items() <= defaults.items()
            if manifest["digest"] != digest and not (same_defaults and succeeds(digest, manifest["digest"])):
                other = "another version of" if manifest["notebook"] == name else "a different notebook,"
                raise FabriclabError(
                    f"{self.path}: the folder holds a sweep of {other} {manifest['notebook']}; choose a new --out"
                )
            manifest["defaults"] = defaults | manifest["defaults"]
            manifest["points"] = list(dict.fromkeys([*manifest["points"], *(point.key for point in points)]))
            files.write_atomically(self._manifest, files.versioned("sweep", FORMAT_VERSION, manifest))
            with files.accessing(self.path, "write"):
                (self.path / "points").mkdir(exist_ok=True)
            yield

    def _read_manifest(self) -> dict[str, Any]:
        text = read_text(self._manifest)
        with located(self._manifest):
            manifest = files.parse_versioned(text, "sweep", FORMAT_VERSION)
            if missing := {"notebook", "digest", "defaults", "points"} - manifest.keys():
                raise FabriclabError(f"the file is damaged: it lacks {', '.join(sorted(missing))}")
        return manifest

    def outcome(self, key: str) -> dict[str, Any] | None:
        """What became of a point, or None if it has yet to be run."""
        try:
            outcome = json.loads((self.path / "points" / f"{key}.json").read_text("utf-8"))
            parameters, results = (_with_infinities(outcome[part]) for part in ("parameters", "results"))
            return {"parameters": parameters, "results": results, "error": outcome["error"]}
        except (OSError, ValueError, KeyError, TypeError, AttributeError):
            return None

    def is_done(self, point: Point) -> bool:
        outcome = self.outcome(point.key)
        return outcome is not None and not outcome["error"]

    def keep(self, point: Point, notebook: str, results: dict[str, Any], error: str) -> None:
        outcome = {"parameters": point.cells, "results": results, "error": error}
        files.write_atomically(self.path / "points" / f"{point.key}.ipynb", notebook)
        files.write_atomically(self.path / "points" / f"{point.key}.json", files.json_text(outcome))

    def collect(self) -> list[str]:
        """Write results.csv: a row for each point that has been run here, in the order in which they were asked for.

        Gives the columns that hold parameters.
        """
        manifest = self._read_manifest()
        outcomes = {key: outcome for key in manifest["points"] if (outcome := self.outcome(key))}
        swept = list(dict.fromkeys(name for outcome in outcomes.values() for name in outcome["parameters"]))
        column = {name: f"parameter_{name}" if name in _OWN_COLUMNS else name for name in swept}
        rows, own = [], []
        for key, outcome in outcomes.items():
            row = {column[name]: outcome["parameters"].get(name, manifest["defaults"].get(name)) for name in swept}
            for name, value in outcome["results"].items():
                row[f"recorded_{name}" if name in (*swept, *_OWN_COLUMNS) else name] = value
            rows.append(row)
            own.append(("failed" if outcome["error"] else "ok", outcome["error"], f"points/{key}.ipynb"))
        # As objects, counts stay whole beside the blanks of a failed point.
        table = pd.concat([pd.DataFrame(rows, dtype=object), pd.DataFrame(own, columns=_OWN_COLUMNS)], axis=1)
        files.write_atomically(self.path / "results.csv", files.csv_text(table))
        return list(column.values())
