"""One exception family for bad input, and the helpers that word its messages."""

import difflib
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any


class FabriclabError(ValueError):
    """Bad input. The message names the cause and what would be valid.

    Examples
    --------
    >>> import fabriclab as fl
    >>> try:
    ...     fl.Queue(arrival_rate=-1)
    ... except fl.FabriclabError as error:
    ...     print(str(error).partition(";")[0])
    arrival_rate: -1 is not valid
    """


class FabriclabWarning(UserWarning):
    """Input that was used or skipped, and that deserves a look.

    Examples
    --------
    To make these errors in a script:

    >>> import warnings
    >>> import fabriclab as fl
    >>> with warnings.catch_warnings(action="error", category=fl.FabriclabWarning):
    ...     runs = fl.dataset("md_scaling")
    """


def warn(message: str) -> None:
    warnings.warn(message, FabriclabWarning, stacklevel=3)


def nearest(name: str, valid: Iterable[str], cutoff: float = 0.6) -> str | None:
    matches = difflib.get_close_matches(name.lower(), list(valid), n=1, cutoff=cutoff)
    return matches[0] if matches else None


def unknown(kind: str, name: object, valid: Iterable[str]) -> FabriclabError:
    """The error for a name that is not among the valid ones."""
    valid = list(valid)
    guess = nearest(str(name), valid)
    hint = f"; did you mean {guess!r}?" if guess else "."
    return FabriclabError(f"unknown {kind} {name!r}{hint} Valid: {', '.join(valid) or 'none'}")


@contextmanager
def located(place: object) -> Iterator[None]:
    """Put the place (a file and line, a parameter) in front of any error raised inside."""
    try:
        yield
    except FabriclabError as error:
        raise FabriclabError(f"{place}: {error}" if place else str(error)) from None


def each_that_can(
    work: Callable[[Any, Any], Any], groups: Mapping[Any, Any], title: Callable[[Any], str]
) -> dict[Any, Any]:
    """`work(key, group)` for each group. One that fails is skipped with a warning, unless all do."""
    done, failures = {}, []
    for key, group in groups.items():
        try:
            with located(title(key)):
                done[key] = work(key, group)
        except FabriclabError as error:
            failures.append(error)
    if not done:
        raise failures[0]
    for failure in failures:
        warn(f"skipped {failure}")
    return done
