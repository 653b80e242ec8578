"""One notebook at one point, run by papermill in a kernel of its own."""

import copy
import logging
import os
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import nbformat
import papermill
from jupyter_client.kernelspec import KernelSpec
from jupyter_client.manager import AsyncKernelManager

from fabriclab.lab.notebooks import without_widgets

_LONGEST_SOCKET_PATH = 90
_quiet = logging.Logger("fabriclab.kernels", logging.CRITICAL)


class Kernels:
    """Runs notebooks from any thread, with this Python and in the given folder, until it is stopped."""

    def __init__(self, folder: Path) -> None:
        self.stopped = threading.Event()
        self._folder = folder
        self._running: set[int] = set()

    def run(self, notebook: Any, parameters: Mapping[str, Any]) -> tuple[Any, str]:
        """The executed notebook, and the error that ended it, if any."""
        notebook, error = copy.deepcopy(notebook), ""
        pids: list[int] = []
        with tempfile.TemporaryDirectory() as scratch:
            output = Path(scratch, "output.ipynb")
            try:
                papermill.execute_notebook(
                    notebook,
                    str(output).replace("{", "{{").replace("}", "}}"),
                    dict(parameters),
                    kernel_name="python3",
                    language="python",
                    progress_bar=False,
                    request_save_on_cell_execute=False,
                    autosave_cell_every=0,
                    start_timeout=300,
                    kernel_manager_class=self._manager(scratch, pids),
                )
            except papermill.PapermillExecutionError as failure:
                error = f"{failure.ename}: {failure.evalue}"
            except (RuntimeError, OSError) as failure:  # the kernel died, or never started
                error = f"{type(failure).__name__}: {failure}"
            finally:
                self._running.difference_update(pids)
            executed = nbformat.read(output, 4) if output.exists() else notebook
        for name in ("input_path", "output_path"):
            executed.metadata.get("papermill", {}).pop(name, None)
        return without_widgets(executed), error

    def stop(self) -> None:
        self.stopped.set()
        for pid in list(self._running):
            with suppress(OSError):
                os.kill(pid, getattr(signal, "SIGKILL", signal.SIGTERM))

    def _manager(self, scratch: str, pids: list[int]) -> type[AsyncKernelManager]:
        kernels = self
        command = [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"]

        class Manager(AsyncKernelManager):
            kernel_spec = KernelSpec(argv=command, language="python", display_name="Python")

            async def start_kernel(self, **options: Any) -> None:  # type: ignore[override]
                self.log = _quiet
                # Kernels that start side by side can race for TCP ports.
                if os.name == "posix" and len(scratch) < _LONGEST_SOCKET_PATH:
                    self.transport, self.ip = "ipc", str(Path(scratch, "kernel"))
                await super().start_kernel(**options, cwd=str(kernels._folder), stderr=subprocess.DEVNULL)
                pids.append(self.provisioner.pid)  # type: ignore[union-attr]
                kernels._running.update(pids)
                if kernels.stopped.is_set():
                    kernels.stop()

        return Manager
