"""Numbers as spreadsheets write them: decimal points or commas, and thousands set apart or not."""

import re
import unicodedata
from collections.abc import Iterable

from fabriclab.core import units
from fabriclab.core.errors import FabriclabError

_NUMERAL = re.compile(r"([+-]?[.,]?\d(?:[\d.,]|[ '’]\d{3}\b)*)((?:[eE][+-]?\d+)?(.*))", re.ASCII | re.DOTALL)
_WITH_MARK = {
    mark: re.compile(rf"[+-]?(?:\d*|[1-9]\d{{0,2}}(?:[{thousands} '’]\d{{3}})+)(?:[{mark}]\d*)?")
    for mark, thousands in (".,", ",.")
}


def readings(cell: str) -> dict[str, str]:
    """The ways to read a cell as a number: for each possible decimal mark, the number in plain notation with its unit.

    `1,234` gives {".": "1234", ",": "1.234"}, and a cell that is no number gives {}.
    """
    match = _NUMERAL.fullmatch(unicodedata.normalize("NFKC", cell).replace("−", "-"))
    if match is None:
        return {}
    return {
        mark: re.sub(rf"[^\d+{mark}-]", "", match[1]).replace(",", ".") + match[2]
        for mark, pattern in _WITH_MARK.items()
        if pattern.fullmatch(match[1])
    }


def is_bare_number(cell: str) -> bool:
    return any((parts := units.split(text)) and not parts[1] for text in readings(cell).values())


def decimal_mark(cells: Iterable[str]) -> str | None:
    """The decimal mark that the cells use, or None if they do not settle it. `1,5` and `1.234.567` show a comma."""
    proved = {mark for cell in cells if len(found := readings(cell)) == 1 for mark in found}
    return proved.pop() if len(proved) == 1 else None


def plain(cell: str, mark: str | None, delimiter: str, whole: bool) -> str:
    """The cell in plain notation. An ambiguous `1.234` is read by the file's decimal `mark`, or may be an error."""
    found = readings(cell)
    if len(set(found.values())) < 2:
        return next(iter(found.values()), cell)
    written = "," if "," in cell else "."
    if whole and is_bare_number(cell):
        # Three decimals on a count are thousands, unless they are all zeros.
        if not cell.endswith("000"):
            return found["." if written == "," else ","]
    elif mark is None and (delimiter == ";") == (written == ","):
        mark = written
    if mark is None:
        raise FabriclabError(
            f"{cell!r} may mean {found['.']} or {found[',']}; write it without a thousands mark, or add a decimal"
        )
    return found[mark]
