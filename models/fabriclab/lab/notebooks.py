"""Notebooks as files: the lessons that ship, a notebook's parameters, and the form in which one is stored."""

import ast
import copy
import hashlib
import json
import re
import shutil
from pathlib import Path
from typing import Any, NamedTuple

from fabriclab.core.errors import FabriclabError, located, unknown
from fabriclab.core.files import PathLike, accessing, bundled
from fabriclab.readers.text import read_text

# The digests of lessons as earlier releases had them. A sweep that was begun with one can be continued.
_EARLIER = {
    "start_here": ["3f276db20059bb2324e370e00554dcb99c588d9b7cca39c39b826480015df73f"],
    "queueing_primer": ["9c5cdc4520d70b535a4fdab137d011979cb4a79361bb4e1e5c069c54c1c9972f"],
    "connection_cache": ["7dde40dcd25fe71427a2a60e9ad4db39461ee730f3fa48cc65bee1e222ddfd4d"],
    "mesh_backpressure": ["503bd005a2cb0b86ed8883bcf768026a881a55d8654a7c9411b30b50a0aa4c31"],
    "burst_pacing": ["f97575e76ef4850ad95155d942e07b527fd42c8e9fb5b78025e4ed92c2303319"],
    "notification_timing": ["b936caa4320634f7b8d14df9b5b2f9b2b560e829454b773726b9556bbb57cc61"],
    "incast_and_pfc": ["d101dbec1a69f587a3aef8068f78805a9d78c1dbf859bf3d626b6758da91b32f"],
    "fat_tree_flows": ["8a0ceae02f09d187c657f6348365032c92c8c7229b36494af4da1afcd52db4b5"],
    "timestep_critical_path": ["b65f3433366e91cf0baa453d6853db8d418517e5176043b4f46065d48a0e8900"],
    "your_md_runs": ["cd024955e4b3e0325452a3c3e84f212adec5db7612ed9c1fec0d236d940dd451"],
}


def lessons() -> dict[str, Path]:
    """The lessons in order, each under its name without its number."""
    return {path.stem.partition("_")[2]: path for path in sorted(bundled("notebooks").glob("*.ipynb"))}


def find(name: PathLike) -> Path:
    """A notebook by its path, or a lesson by its name."""
    if (path := Path(name)).is_file():
        return path
    if len(path.parts) > 1:
        raise FabriclabError(f"{name}: there is no such notebook")
    lesson = re.sub(r"^\d+_|\.ipynb$", "", str(name).replace("-", "_"))
    if lesson not in lessons():
        raise unknown("notebook", str(name), lessons())
    return lessons()[lesson]


def copy_lessons(folder: Path) -> None:
    """Put into the folder what it lacks of the lessons and their index. A file that is there may be the user's."""
    source = bundled("notebooks")
    with accessing(folder, "write"):
        for path in [*lessons().values(), source / "README.md", *source.glob("pictures/*.png")]:
            if not (target := folder / path.relative_to(source)).exists() and not target.is_symlink():
                target.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(path, partial := target.with_name(f".{path.name}.tmp"))
                partial.replace(target)


def load(path: PathLike) -> Any:
    import nbformat

    text = read_text(path)
    try:
        notebook = nbformat.reads(text, as_version=4)
        digest(notebook)
    except (ValueError, AttributeError, TypeError, KeyError, nbformat.ValidationError):
        raise FabriclabError(f"{path}: this is not a Jupyter notebook") from None
    if (language := notebook.metadata.get("kernelspec", {}).get("language", "python")).lower() != "python":
        raise FabriclabError(f"{path}: the notebook is in {language}, and only Python can be swept")
    return notebook


def digest(notebook: Any) -> str:
    """What identifies a version of a notebook. Running it and saving its outputs makes no new version."""
    cells = [(cell.cell_type, _holds_parameters(cell), cell.source.strip()) for cell in notebook.cells]
    return hashlib.sha256(json.dumps([cell for cell in cells if cell[-1]]).encode()).hexdigest()


def succeeds(own: str, earlier: str) -> bool:
    """Whether the digest `own` is that of a lesson as it ships, and `earlier` that of a past version of it."""
    shipped = lessons()
    return any(earlier in past and digest(load(shipped[name])) == own for name, past in _EARLIER.items())


def _holds_parameters(cell: Any) -> bool:
    return cell.cell_type == "code" and "parameters" in cell.metadata.get("tags", [])


class Setting(NamedTuple):
    """A name that the parameters cell assigns."""

    default: Any  # None if it is no literal
    comment: str
    reads: frozenset[str]  # the names from which its default is worked out


def parameters(notebook: Any) -> dict[str, Setting]:
    """papermill's own reading drops annotated lines and those with = in a comment, so the cell is parsed here."""
    cell = next(filter(_holds_parameters, notebook.cells), None)
    if cell is None:
        raise FabriclabError("no cell is tagged 'parameters'; add that tag in JupyterLab's property inspector")
    lines = [re.sub(r"^[%!].*", "", line) for line in cell.source.split("\n")]
    with located("the parameters cell"):
        try:
            statements = ast.parse("\n".join(lines)).body
        except SyntaxError as error:
            raise FabriclabError(f"line {error.lineno}: {error.msg}") from None
    found: dict[str, Setting] = {}
    for statement in statements:
        if isinstance(statement, ast.Assign | ast.AnnAssign) and statement.value:
            names = [node for node in ast.walk(statement) if isinstance(node, ast.Name)]
            reads = frozenset(node.id for node in ast.walk(statement.value) if isinstance(node, ast.Name))
            comment = lines[(statement.end_lineno or 1) - 1].encode()[statement.end_col_offset :].decode()
            setting = Setting(_literal(statement.value), comment.strip(" #"), reads)
            found |= {node.id: setting for node in names if isinstance(node.ctx, ast.Store)}
    return found


def _literal(node: ast.expr) -> Any:
    try:
        return ast.literal_eval(node)
    except (ValueError, TypeError):
        return None


def without_outputs(notebook: Any) -> Any:
    notebook = copy.deepcopy(notebook)
    for cell in (cell for cell in notebook.cells if cell.cell_type == "code"):
        cell.update(outputs=[], execution_count=None)
    return notebook


def without_widgets(notebook: Any) -> Any:
    """Stored widgets reopen as "model not found". Their text, and the picture beside them, stay."""
    notebook.metadata.pop("widgets", None)
    for output in (output for cell in notebook.cells for output in cell.get("outputs", [])):
        output.get("data", {}).pop("application/vnd.jupyter.widget-view+json", None)
    return notebook
