"""Sweeps on a real scheduler and workers, each a process in a folder of its own."""

import json
import os
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import dask
import nbformat
import pandas as pd
import pytest
from distributed import Client

import fabriclab as fl
from fabriclab.lab.batch import worker_files
from fabriclab.study.worker_calls import CallPacker
from toys import Link, Route

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")

# This records without importing fabriclab, which would be most of a point's cost.
BODY = """
import json, os, random, time
from pathlib import Path
from helper import scaled
if x == 2 and "MARKS" in os.environ and not (held := Path(os.environ["MARKS"], "held")).exists():
    held.with_name("next").write_text(f"{os.getppid()} {os.getpid()}")
    held.with_name("next").rename(held)
    time.sleep(100)
found = {"y": scaled(x) + int(Path(offset).read_text()) + random.Random(x).random(), "offset_was": offset}
display("done", metadata={"fabriclab_record": json.dumps(found)})
"""


def until(condition):
    deadline = time.monotonic() + 120
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return found


class Cluster:
    def __init__(self, folder):
        self.folder, self.processes = folder, []
        file = folder / "scheduler.json"
        self.scheduler = self.start("scheduler", "--port", "0", "--scheduler-file", file)
        until(lambda: file.exists() and file.read_text().rstrip().endswith("}"))
        self.address = json.loads(file.read_text())["address"]

    def start(self, *words):
        (home := self.folder / str(len(self.processes))).mkdir()
        local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        command = [sys.executable, "-m", "dask", *words, *local]
        environment = os.environ | {"MARKS": str(self.folder), "PYTHONPATH": str(Path(fl.__file__).parents[1])}
        self.processes.append(subprocess.Popen(command, cwd=home, env=environment, stderr=subprocess.DEVNULL))
        return self.processes[-1]

    def add_workers(self, count):
        for _ in range(count):
            self.start("worker", self.address, "--nthreads", "1", "--no-nanny")
        with Client(self.address, set_as_default=False) as client:
            client.wait_for_workers(count, timeout=120)

    def held(self):
        """The worker and the kernel that have the point x=2, once they do."""
        until((self.folder / "held").exists)
        worker, kernel = map(int, (self.folder / "held").read_text().split())
        return next(process for process in self.processes if process.pid == worker), kernel


def running(folder, workers):
    cluster = Cluster(folder)
    try:
        cluster.add_workers(workers)
        yield cluster
    finally:
        for process in cluster.processes:
            process.kill()
            process.wait()


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    yield from running(tmp_path_factory.mktemp("cluster"), 2)


@pytest.fixture
def small_cluster(tmp_path_factory):
    yield from running(tmp_path_factory.mktemp("cluster"), 1)


@pytest.fixture
def study(tmp_path):
    """A notebook that needs a module beside it, a file that the module names, and one that a parameter does."""
    (home := tmp_path / "home").mkdir()
    (home / "helper.py").write_text("def scaled(x):\n    return x * int(open('../gain.txt').read())")
    (tmp_path / "gain.txt").write_text("10")
    (tmp_path / "offset.txt").write_text("500")
    parameters = nbformat.v4.new_code_cell(f"x = 1\noffset = {str(tmp_path / 'offset.txt')!r}")
    parameters.metadata.tags = ["parameters"]
    nbformat.write(nbformat.v4.new_notebook(cells=[parameters, nbformat.v4.new_code_cell(BODY)]), home / "study.ipynb")
    return home / "study.ipynb"


def test_a_killed_worker_loses_no_point(cli, cluster, study):
    with ThreadPoolExecutor(1) as pool:
        killed = pool.submit(lambda: cluster.held()[0].kill())
        result = cli("sweep", study, "x=1,2,3", "--out", "away", "--scheduler", cluster.address)
        killed.result()
    assert sum(process.poll() is not None for process in cluster.processes) == 1
    assert "3 ok, 0 failed" in result.stderr
    cli("sweep", study, "x=1,2,3", "--out", "here")
    assert Path("away/results.csv").read_text() == Path("here/results.csv").read_text()
    assert list(pd.read_csv("away/results.csv").y // 1) == [510, 520, 530]
    assert "image/png" in Path("away/summary.ipynb").read_text()


def test_a_model_that_the_workers_cannot_import_gives_the_local_rows(cluster, write, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    write("delay\n1e-6", "stops.csv")
    with Client(cluster.address, set_as_default=False) as client:
        with pytest.raises(ModuleNotFoundError):
            client.submit(__import__, "toys").result()
        simulated = {"method": "check", "seed": 3, "options": {"length": 100}, "latency": [1e-6, 2e-6, 3e-6]}
        for model, axes in [(Link(), simulated), (Route(), {"stops": ["stops.csv"], "shape": ["1", "2 3"]})]:
            for executor in (client, client.get_executor(), cluster.folder / "scheduler.json"):
                away = fl.sweep(model, executor=executor, **axes)
                pd.testing.assert_frame_equal(away, fl.sweep(model, **axes), check_exact=True)


def test_a_registered_scheme_goes_along(cluster, monkeypatch):
    monkeypatch.setitem(
        fl.congestion.inputs.schemes.SCHEMES, "mine", fl.Scheme("mine", lambda sender, knobs, now: None)
    )
    axes = {"scheme": ["mine", "hpcc"]}
    assert fl.sweep(fl.Incast(), executor=cluster.address, **axes).equals(fl.sweep(fl.Incast(), **axes))


def test_a_row_does_not_depend_on_the_order():
    run = {"method": "simulate", "options": {"length": 100}}
    with ThreadPoolExecutor(2) as pool:
        backwards = fl.sweep(Link(), latency=[3e-6, 2e-6, 1e-6], executor=pool, **run)
    assert list(backwards.time[::-1]) == [Link(latency=x).simulate(length=100).time for x in (1e-6, 2e-6, 3e-6)]


def test_the_finished_rows_outlive_an_error():
    class Brittle(Link):
        def play(self, run):
            if self.size == 3:
                raise fl.FabriclabError("it broke")
            return {"time": self.size}

    with ThreadPoolExecutor(1) as pool, pytest.raises(fl.FabriclabError, match=r"it broke.*2 of the 3 rows") as caught:
        fl.sweep(Brittle(), size=[1, 2, 3], method="simulate", executor=pool)
    assert list(caught.value.finished.time) == [1, 2]


@pytest.mark.parametrize(
    ("lack", "message"),
    [
        (lambda patch: patch.setitem(sys.modules, "fabriclab", None), "cannot load the work .*fabriclab"),
        (
            lambda patch: patch.setattr("importlib.metadata.version", lambda name: "0.0.1"),
            "has fabriclab 0.0.1; install",
        ),
    ],
)
def test_a_worker_without_our_fabriclab_is_named(monkeypatch, lack, message):
    import cloudpickle

    packer = CallPacker()
    sent = cloudpickle.dumps(packer.pack(Link().predict))
    with monkeypatch.context() as patch:
        lack(patch)
        reply = cloudpickle.loads(sent)()
    with pytest.raises(fl.FabriclabError, match=f"the worker on .* {message}"):
        packer.unpack(reply)


def test_an_unreachable_scheduler_is_one_message(cli, study, monkeypatch):
    def error(address):
        return cli("sweep", study, "--out", "out", "--scheduler", address, status=2).stderr

    with socket.socket() as deaf, dask.config.set({"distributed.comm.timeouts.connect": "0.2s"}):
        deaf.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{deaf.getsockname()[1]}"
        assert f"cannot reach a Dask scheduler at {address}" in error(address)
    assert "expected tcp://HOST:PORT" in error("")
    monkeypatch.setitem(sys.modules, "distributed", None)
    assert "pip install 'fabriclab[cluster]'" in error(address)
    assert not Path("out").exists()
    with pytest.raises(fl.FabriclabError, match="4 is no executor"):
        fl.sweep(Link(), executor=4)


def test_what_travels_with_a_point(study, tmp_path, monkeypatch):
    for name in ("logs/a.log", "logs/b.txt", "logs/.hidden", "logs/out/results.csv", "unnamed.txt", "extra.txt"):
        (study.parent / name).parent.mkdir(exist_ok=True)
        (study.parent / name).write_text(name)
    finder = worker_files.InputFinder(
        nbformat.read(study, 4), study.parent, study.parent / "logs/out", [study.parent / "ex*"]
    )

    def sent(word):
        return {Path(name).name for name in finder.files_for({"offset": word}).files} ^ {
            "helper.py",
            "gain.txt",
            "extra.txt",
        }

    assert [sent(word) for word in ("logs", "logs/*.log", "lru", "/")] == [{"a.log", "b.txt"}, {"a.log"}, set(), set()]
    (moved,) = finder.files_for({}).write_under(tmp_path / "worker").values()
    assert Path(moved).is_relative_to(tmp_path / "worker")
    assert Path(moved).read_text() == "500"
    monkeypatch.setattr(worker_files, "MAX_BYTES", 3)
    with pytest.warns(fl.FabriclabWarning, match="is not sent"):
        assert not sent("unnamed.txt")


def test_dask_is_not_imported_unless_it_is_used():
    code = "import sys, fabriclab.cli, fabriclab.lab.batch.execution; print({'dask', 'distributed'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


@pytest.mark.slow
def test_a_lost_scheduler_keeps_the_finished_points(cli, small_cluster, study):
    words = ["sweep", study, "x=1,2", "--out", "out", "--jobs", "1"]
    with ThreadPoolExecutor(1) as pool:
        pool.submit(lambda: small_cluster.held() and small_cluster.scheduler.kill())
        error = cli(*words, "--scheduler", small_cluster.address, status=2).stderr
    assert "was lost, or cancelled the work. 1 of 2 points are finished" in error
    assert "1 ok, 0 failed, 1 already done" in cli(*words).stderr


@pytest.mark.slow
def test_a_sweep_that_is_killed_leaves_no_kernel_on_the_workers(small_cluster, study, tmp_path):
    import psutil

    words = ["sweep", study, "x=2", "--out", tmp_path / "out", "--scheduler", small_cluster.address]
    with subprocess.Popen([sys.executable, "-m", "fabriclab", *words]) as sweep:
        kernel = psutil.Process(small_cluster.held()[1])
        sweep.kill()
    assert not psutil.wait_procs([kernel], timeout=60)[1]
