"""The files that a notebook needs at a point, carried to a worker that shares no file system with us."""

import ast
import glob
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from fabriclab.core import units
from fabriclab.core.errors import FabriclabError, warn
from fabriclab.core.files import accessing
from fabriclab.lab import notebooks

MAX_BYTES = 100e6  # for each name


class Luggage(NamedTuple):
    """Paths are those of our machine, without their root, so that `../data` leads to the same place on a worker."""

    home: str  # where the notebook runs
    files: dict[str, bytes]
    absolute: dict[str, Any]  # the parameters that hold absolute paths

    def unpack(self, root: Path) -> dict[str, Any]:
        """Lay the files out below `root`, and give the parameters that must change to find them there."""
        (root / self.home).mkdir(parents=True, exist_ok=True)
        for name, content in self.files.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_bytes(content)

        def moved(value: Any) -> Any:
            if isinstance(value, list):
                return list(map(moved, value))
            return str(root / value) if isinstance(value, _Rooted) else value

        return {name: moved(value) for name, value in self.absolute.items()}


class _Rooted(str):
    """An absolute path, without its root."""


class Packer:
    """Finds what a notebook's parameters name, the files that its code names, and the modules beside it."""

    def __init__(self, notebook: Any, home: Path, out: Path, extra: Sequence[str] = ()) -> None:
        self._home, self._out = home, out.resolve()
        self._defaults = {name: each.default for name, each in notebooks.parameters(notebook).items()}
        self._named = lru_cache(64)(self._read)
        self._always: dict[str, bytes] = {}
        for name in extra:
            if not (found := self._read(str(Path(name).absolute()))):
                raise FabriclabError(f"--send {name}: there is no file to send")
            self._always |= found
        sources = [cell.source for cell in notebook.cells if cell.cell_type == "code"]
        while sources:
            for name in self._mentioned(sources.pop()):
                new = {path: content for path, content in self._named(name).items() if path not in self._always}
                sources += [content.decode(errors="replace") for path, content in new.items() if path.endswith(".py")]
                self._always |= new

    def pack(self, passed: Mapping[str, Any]) -> Luggage:
        files, absolute = dict(self._always), {}
        for name, value in {**self._defaults, **passed}.items():
            words = list(value) if isinstance(value, list | tuple) else [value]
            for place, word in enumerate(words):
                if isinstance(word, str) and (found := self._named(word)):
                    files |= found
                    if Path(word).is_absolute():
                        words[place] = _Rooted(_rootless(word))
                        absolute[name] = words if isinstance(value, list | tuple) else words[0]
        return Luggage(_rootless(self._home), files, absolute)

    def _mentioned(self, source: str) -> Iterator[str]:
        try:
            nodes = list(ast.walk(ast.parse(re.sub(r"(?m)^(\s*)[%!].*", r"\1pass", source))))
        except (SyntaxError, ValueError):
            return
        for node in nodes:
            if isinstance(node, ast.Constant) and isinstance(node.value, str):
                if not Path(node.value).is_absolute() and os.path.isfile(self._home / node.value):  # noqa: PTH113
                    yield node.value
            elif isinstance(node, ast.Import | ast.ImportFrom):
                modules = (
                    [node.module or ""] if isinstance(node, ast.ImportFrom) else [each.name for each in node.names]
                )
                for top in filter(None, (module.partition(".")[0] for module in modules)):
                    yield from (f"{top}.py", f"{top}/**/*.py")

    def _read(self, word: str) -> dict[str, bytes]:
        paths, size = [], 0
        for path in self._files(matches(word, self._home)):
            paths.append(path)
            if (size := size + path.stat().st_size) > MAX_BYTES:
                warn(
                    f"{word} holds over {units.show(MAX_BYTES, 'B')} and is not sent; the workers need it at that path"
                )
                return {}
        contents = {}
        for path in paths:
            with accessing(path, "read"):
                contents[_rootless(path)] = path.read_bytes()
        return contents

    def _files(self, paths: Iterable[Path]) -> Iterator[Path]:
        for path in paths:
            for each in path.rglob("*") if path.is_dir() else [path]:
                hidden = any(part.startswith((".", "__pycache__")) for part in each.relative_to(path).parts)
                if not hidden and each.is_file() and not each.resolve().is_relative_to(self._out):
                    yield each


def matches(word: str, folder: Path) -> list[Path]:
    """The files or folders that a word names from that folder, as a path or as a pattern."""
    if re.search(r"\w|^\.+/?$", word) and "\n" not in word:
        with suppress(OSError, ValueError):  # most text is no path at all
            if (folder / word).exists():
                return [folder / word]
            return [folder / name for name in glob.glob(word, root_dir=folder, recursive=True)]  # noqa: PTH207
    return []


def _rootless(path: str | Path) -> str:
    return "/".join(Path(os.path.normpath(path)).parts[1:])
