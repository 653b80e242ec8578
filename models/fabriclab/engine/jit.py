"""The decorator of Numba kernels. Only modules of kernels import it, and only when a simulation starts."""

import hashlib
import os
import tempfile
import threading
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeVar

import numba
import numba.extending
import platformdirs

from fabriclab.core.files import PACKAGE

_Function = TypeVar("_Function", bound=Callable[..., Any])
_setting_cache_folder = threading.Lock()


def sources_digest(package: Path) -> str:
    """Numba misses a change to a helper or a constant in another module, so the cache is keyed by all the sources."""
    sources = sorted(package.rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:16]


@cache
def cache_folder() -> Path | None:
    """Where compiled kernels are kept, or None if nothing is writable."""
    root = os.environ.get("NUMBA_CACHE_DIR") or platformdirs.user_cache_dir("fabriclab")
    folder = Path(root, f"kernels-{sources_digest(PACKAGE)}")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        return None
    return folder


def _compile(function: _Function, compiler: Any = None, **options: Any) -> _Function:
    folder = cache_folder()
    # The setting is global and read at decoration: restore it for the user's own Numba code.
    with _setting_cache_folder:
        before, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(folder or "")
        try:
            cache = folder is not None and function.__module__.startswith("fabriclab.")
            return (compiler or partial(numba.njit, nogil=True))(cache=cache, error_model="numpy", **options)(function)
        finally:
            numba.config.CACHE_DIR = before


def callback(function: _Function, signature: Any) -> Any:
    """A function that a kernel takes as an argument. One compiled kernel serves all with the same signature."""
    return _compile(function, partial(numba.cfunc, signature))


def kernel(function: _Function) -> _Function:
    """Compile on the first call, and release the GIL."""
    return _compile(function)


def lean(function: _Function) -> _Function:
    """A kernel, or a part of one, that allocates nothing. It counts no references, so tuples of arrays pass freely."""
    return _compile(function, _nrt=False, forceinline=True)


def part(function: _Function) -> _Function:
    """As `lean`, but called and not inlined, for what is long and has several callers."""
    return _compile(function, _nrt=False)


def inner(function: _Function, inline: bool = True) -> _Function:
    """As `lean`, for what only kernels call. Python's way in would take longer to compile than the function does."""
    unwrapped = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return numba.njit(function, error_model="numpy", _nrt=False, forceinline=inline, **unwrapped)


def inner_part(function: _Function) -> _Function:
    """As `inner`, but called and not inlined."""
    return inner(function, inline=False)


def generated(function: Any) -> Any:
    """A part of a kernel that SymPy wrote. It has no file, so it is cached inside the kernel that calls it."""
    return numba.njit(function, error_model="numpy", forceinline=True, fastmath={"arcp", "contract", "reassoc", "afn"})


def _count_trailing_zeros(typing_context: Any, mask: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.cttz(values[0], context.get_constant(numba.boolean, True))

    return mask(mask), emit


# The position of an integer's lowest set bit, in one instruction. The integer must not be 0.
lowest_bit: Callable[[int], int] = numba.extending.intrinsic(_count_trailing_zeros)


def helper(function: _Function) -> _Function:
    """A part of a kernel. It is inlined, since a call would count references to each array that it is passed."""
    return _compile(function, inline="always")
