"""Calls spread over an executor: any of concurrent.futures, or a Dask cluster, which is imported only when named."""

import itertools
import math
import os
import queue
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import BrokenExecutor, CancelledError
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

from fabriclab.core.errors import FabriclabError, warn
from fabriclab.study.worker_calls import CallPacker

_Key = TypeVar("_Key")
_MOST_IN_FLIGHT = 4096
_SECONDS_BETWEEN_COUNTS = 5


class WorkersDied(FabriclabError):
    """A call that took down every worker that tried it."""


class Workers:
    """An executor of concurrent.futures."""

    def __init__(self, executor: Any) -> None:
        self._executor = executor

    def finished(
        self, calls: Iterable[tuple[_Key, Callable[[], Any]]], at_once: int | None = None
    ) -> Generator[tuple[_Key, Any], None, None]:
        """Each call's key and future, as it ends. Calls are drawn as there is room, and closing cancels the rest."""
        calls = iter(calls)
        pending: dict[Any, _Key] = {}
        ended: queue.SimpleQueue[Any] = queue.SimpleQueue()
        try:
            while True:
                with self._explained():
                    room = self._room()
                    for key, call in itertools.islice(calls, max(0, (at_once or room) - len(pending))):
                        pending[future := self._submit(call)] = key
                        future.add_done_callback(ended.put)
                if not pending:
                    return
                try:
                    future = ended.get(timeout=0.2)  # on Windows, Ctrl-C cannot interrupt an endless wait
                except queue.Empty:
                    continue
                yield pending.pop(future), future
        finally:
            for future in pending:
                with suppress(Exception):  # the executor may be gone, and what ended the sweep is the news
                    future.cancel()

    def result(self, future: Any) -> Any:
        with self._explained():
            return future.result()

    def _submit(self, call: Callable[[], Any]) -> Any:
        return self._executor.submit(call)

    def _room(self) -> int:
        return _MOST_IN_FLIGHT

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (BrokenExecutor, CancelledError) as error:
            raise FabriclabError(f"the executor stopped: {str(error) or 'its work was cancelled'}") from None


class DaskWorkers(Workers):
    """A Dask client. Dask itself gives the calls of a worker that dies to the others."""

    def __init__(self, client: Any) -> None:
        super().__init__(client)
        self._packer = CallPacker()
        self._address = client.scheduler.address if client.scheduler else "its address"
        self._threads, self._counted, self._warned = 1, -math.inf, False

    def result(self, future: Any) -> Any:
        return self._packer.unpack(super().result(future))

    def _submit(self, call: Callable[[], Any]) -> Any:
        return self._executor.submit(self._packer.pack(call), key=f"fabriclab-{os.urandom(16).hex()}", pure=False)

    def _room(self) -> int:
        """Enough to keep the workers busy and let an adaptive cluster grow, but no more: calls may carry files."""
        if time.monotonic() > self._counted + _SECONDS_BETWEEN_COUNTS:
            threads = sum(self._executor.nthreads().values())
            if not (threads or self._threads or self._warned):
                self._warned = True
                warn(f"the scheduler at {self._address} has no workers; waiting for one to join")
            self._threads, self._counted = threads, time.monotonic()
        return 2 * self._threads + 8

    @contextmanager
    def _explained(self) -> Iterator[None]:
        from distributed import KilledWorker

        try:
            yield
        except KilledWorker as error:
            count = error.allowed_failures + 1
            raise WorkersDied(f"{count} workers died while they held this point; it may need more memory") from None
        except FabriclabError:
            raise
        except Exception as error:
            # A call's own errors come back as values, so these are Dask's.
            if isinstance(error, OSError | CancelledError) or self._executor.status != "running":
                raise FabriclabError(f"the scheduler at {self._address} was lost, or cancelled the work") from None
            raise


@contextmanager
def workers_of(executor: Any) -> Iterator[Workers]:
    """The workers behind an executor, a Dask client or cluster, or the address or file of a Dask scheduler."""
    of_dask = any(each.__module__.startswith("distributed.") for each in type(executor).__mro__)
    if isinstance(executor, type) or not (of_dask or isinstance(executor, str | os.PathLike)):
        if isinstance(executor, type) or not hasattr(executor, "submit"):
            raise FabriclabError(
                f"{executor!r} is no executor; expected a scheduler's address, a Dask client or cluster, "
                "or an executor of concurrent.futures"
            )
        yield Workers(executor)
    elif hasattr(executor, "submit"):
        yield DaskWorkers(getattr(executor, "_client", executor))  # `client.get_executor()` wraps one
    else:
        with _connected(executor) as client:
            yield DaskWorkers(client)


@contextmanager
def _connected(scheduler: Any) -> Iterator[Any]:
    try:
        from distributed import Client
    except ImportError:
        raise FabriclabError("a cluster needs Dask: pip install 'fabriclab[cluster]'") from None

    is_file = isinstance(scheduler, str | os.PathLike) and os.path.isfile(scheduler)  # noqa: PTH113
    if isinstance(scheduler, str | os.PathLike) and not is_file and ":" not in str(scheduler):
        raise FabriclabError(f"{str(scheduler)!r} is no scheduler; expected tcp://HOST:PORT, or a scheduler's file")
    try:
        client = Client(**{"scheduler_file" if is_file else "address": scheduler}, set_as_default=False)
    except Exception as error:  # a bad address raises whatever the part of Dask that trips on it does
        raise FabriclabError(f"cannot reach a Dask scheduler at {scheduler}: {error}") from None
    try:
        yield client
    finally:
        with suppress(OSError):
            client.close(timeout=2)


def is_abandoned() -> Callable[[], bool]:
    """For a call on a Dask worker: a test, for any thread, of whether its sweep has ended without it."""
    from distributed import get_worker

    worker = get_worker()
    task = worker.state.tasks[worker.get_current_task()]
    return lambda: task.state == "cancelled"
