"""A scheme's two functions, compiled so that a kernel can call whichever it is given."""

from functools import cache
from typing import Any

import numba

from fabriclab.congestion.inputs.schemes import KNOBS, SENDER, Law, Scheme
from fabriclab.core.errors import FabriclabError
from fabriclab.engine.jit import compile_callback

_SIGNATURE = numba.void(numba.from_dtype(SENDER), numba.from_dtype(KNOBS), numba.float64)


@cache
def _compiled(law: Law) -> Any:
    try:
        return compile_callback(law, _SIGNATURE)
    except numba.core.errors.NumbaError as error:
        raise FabriclabError(f"Numba cannot compile {law.__name__}: {error}") from None


def laws(scheme: Scheme) -> tuple[Any, Any]:
    return _compiled(scheme.on_ack), _compiled(scheme.catch_up)
