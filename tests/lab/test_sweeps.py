import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import nbformat
import pandas as pd
import pytest

from fabriclab.lab import notebooks, points

STORED = Path(__file__).parents[1] / "stored"
BODY = """
import os, time
from pathlib import Path
with open("runs.log", "a") as log:
    print(x, file=log)
while x == 3 and Path("hold").exists():
    time.sleep(0.1)
if x == -2:
    os._exit(1)
assert x > 0, "x must be positive"
import fabriclab as fl
fl.record(third=x / 3, endless=float("inf"), label="=x", x=x)
"""


def make_notebook(parameters="x: float | None = 1  # a = b", body=BODY):
    cells = [nbformat.v4.new_code_cell(parameters, metadata={"tags": ["parameters"]}), nbformat.v4.new_code_cell(body)]
    return nbformat.v4.new_notebook(cells=cells)


@pytest.fixture
def notebook(tmp_path):
    nbformat.write(make_notebook(), tmp_path / "study.ipynb")
    return tmp_path / "study.ipynb"


def runs(folder):
    return sorted((folder / "runs.log").read_text().split()) if (folder / "runs.log").exists() else []


def test_a_failing_point_costs_no_other(cli, notebook, tmp_path):
    result = cli("sweep", notebook, "x=1,-1,-2,2", "--out", "{out}", status=1)
    assert "x=-1: AssertionError: x must be positive" in result.stderr
    table = pd.read_csv(tmp_path / "{out}" / "results.csv")
    assert list(table.status) == ["ok", "failed", "failed", "ok"]
    assert list(table.x) == [1, -1, -2, 2]
    assert table.third[3] == pytest.approx(2 / 3, 1e-14)
    assert list(table.iloc[3][["endless", "label", "recorded_x"]]) == [float("inf"), "'=x", 2]
    assert "x must be positive" in (tmp_path / "{out}" / table.notebook[1]).read_text("utf-8")


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")
@pytest.mark.parametrize("ending", ["SIGINT", "SIGKILL"])
def test_the_same_command_finishes_what_is_missing(cli, notebook, tmp_path, ending):
    words = ["sweep", notebook, "x=1,3,4", "--out", "out", "--jobs", "1"]
    (tmp_path / "hold").touch()
    with subprocess.Popen([sys.executable, "-m", "fabriclab", *words], stderr=subprocess.PIPE, text=True) as first:
        try:
            while "3" not in runs(tmp_path):
                assert first.poll() is None
                time.sleep(0.1)
            assert "another sweep is running" in cli(*words, status=2).stderr
            first.send_signal(getattr(signal, ending))
            assert "Traceback" not in first.communicate(timeout=60)[1]
        finally:
            first.kill()
            (tmp_path / "hold").unlink()
    cli(*words)
    assert runs(tmp_path) == ["1", "3", "3", "4"]
    assert list(pd.read_csv("out/results.csv").status) == ["ok"] * 3


def test_a_version_1_folder_opens_and_refuses_other_notebooks(cli, tmp_path, notebook):
    shutil.copytree(STORED / "sweep_v1", "out")
    Path("out/results.csv").unlink()
    assert "0 ok, 0 failed, 2 already done" in cli("sweep", STORED / "square.ipynb", "x=3,2.0", "--out", "out").stderr
    assert Path("out/results.csv").read_text() == (STORED / "sweep_v1" / "results.csv").read_text()

    assert "a different notebook" in cli("sweep", notebook, "x=2", "--out", "out", status=2).stderr
    notebook.rename("square.ipynb")
    assert "another version" in cli("sweep", "square.ipynb", "x=2", "--out", "out", status=2).stderr


@pytest.mark.parametrize(
    ("line", "word", "passed", "cell"),
    [
        ("x = 1", "4KiB", 4096, 4096),
        ("x = 1.0", "1e-6", 1e-6, 1e-6),
        ("x = 1e-9  # s", "40 ns", 40e-9, 40e-9),
        ("x = '1 us'", "40ns", "40ns", 40e-9),
        ("x = 'a'", "007", "007", "007"),
        ("x = True", "false", False, False),
        ("x = (1, 2)", "8 8 16", [8, 8, 16], "8 8 16"),
    ],
)
def test_a_word_takes_the_type_of_the_default(line, word, passed, cell):
    (point,) = points.grid(notebooks.parameters(make_notebook(line)), {"x": [word]})
    assert (point.passed["x"], type(point.passed["x"]), point.cells["x"]) == (passed, type(passed), cell)


def test_a_derived_parameter_warns():
    with pytest.warns(UserWarning, match="y is worked out from x"):
        points.grid(notebooks.parameters(make_notebook("x = 1\ny = 2 * x")), {"x": ["2"]})
