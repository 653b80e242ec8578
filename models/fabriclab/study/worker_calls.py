"""A call as bytes, for a worker that has fabriclab but none of the user's files."""

import pickle
import sys
from collections.abc import Callable
from functools import cache
from importlib import metadata
from types import ModuleType
from typing import Any

from fabriclab.core.errors import FabriclabError


class CallPacker:
    def __init__(self) -> None:
        self._version = metadata.version("fabriclab")
        self._modules = [module for name, module in list(sys.modules.items()) if _is_users(name, module)]

    def pack(self, call: Callable[[], Any]) -> Callable[[], tuple[str, Any]]:
        """The call in a form that the scheduler can open without fabriclab, and that says what a worker lacks."""
        version, parcel = self._version, self._pickled(call)

        # Being nested, this is pickled whole. It must use no name of this module.
        def opened() -> tuple[str, Any]:
            import importlib.metadata
            import pickle
            import socket
            import traceback

            import cloudpickle

            worker = f"the worker on {socket.gethostname()}"
            try:
                if (theirs := importlib.metadata.version("fabriclab")) != version:
                    return f"{worker} has fabriclab {theirs}; install {version} there, as here", None
                call = pickle.loads(parcel)
            except (ImportError, AttributeError) as error:
                return f"{worker} cannot load the work ({error}); install there what is installed here", None
            try:
                return "", cloudpickle.dumps((call(), None))
            except Exception as error:
                error.add_note(f"On {worker}:\n{traceback.format_exc()}")
                return "", cloudpickle.dumps((None, error))

        return opened

    def unpack(self, reply: tuple[str, Any]) -> Any:
        """What the call returned, or else it raises what the call raised."""
        lack, parcel = reply
        if lack:
            raise FabriclabError(lack)
        result, error = pickle.loads(parcel)
        if error is not None:
            raise error
        return result

    def _pickled(self, call: Callable[[], Any]) -> bytes:
        """Classes and functions from the user's own modules go whole, and not by name."""
        import cloudpickle

        already = cloudpickle.list_registry_pickle_by_value()
        modules = [module for module in self._modules if module.__name__ not in already]
        try:
            for module in modules:
                cloudpickle.register_pickle_by_value(module)
            return cloudpickle.dumps(call)
        except (pickle.PicklingError, TypeError) as error:
            raise FabriclabError(f"the model cannot be sent to the workers: {error}") from None
        finally:
            for module in modules:
                cloudpickle.unregister_pickle_by_value(module)


def _is_users(name: str, module: object) -> bool:
    package = name.partition(".")[0]
    if not isinstance(module, ModuleType) or package == "fabriclab" or package in sys.stdlib_module_names:
        return False
    own = object.__getattribute__(module, "__dict__")  # which wakes no lazy module
    path = str(own.get("__file__"))
    is_loose = own.get("__name__") == name and path.endswith(".py") and "-packages" not in path
    return is_loose and package not in _installed()


@cache
def _installed() -> frozenset[str]:
    return frozenset(metadata.packages_distributions())
