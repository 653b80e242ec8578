"""The count of a job's messages, against what Open MPI's monitoring saw real runs send."""

import io
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fabriclab as fl

LOGS = Path(__file__).with_name("traffic")
COUNTED = pd.read_csv(LOGS / "expected.csv")
MONITORED = (
    "--oversubscribe --bind-to none --mca mpi_yield_when_idle 1 --mca pml ob1,monitoring --mca pml_monitoring_enable 2 "
    "--mca pml_monitoring_enable_output 3 --mca pml_monitoring_filename sent"
)
SCRIPT = """units lj
lattice fcc 0.8442
region box block 0 12 0 8 0 8
create_box 1 box
create_atoms 1 box
mass 1 1
velocity all create 1.44 1
pair_style lj/cut 2.5
pair_coeff 1 1 1 1
neigh_modify delay 0 every 10 check no
fix 1 all nvt temp 1 1 1
"""


@pytest.mark.parametrize(("job", "tolerance"), [("copper", 0.02), ("water_pme", 0.15)])
def test_one_log_gives_the_traffic_on_up_to_four_times_the_ranks(cli, job, tolerance):
    result = cli("predict", "timestep", "--from", LOGS / f"{job}_8.log", "ranks=8,16,32", "--csv")
    table, counted = pd.read_csv(io.StringIO(result.stdout)), COUNTED[COUNTED.log.str.startswith(job)]
    assert list(table.sent_bytes) == pytest.approx(list(counted.ref_sent_bytes), rel=tolerance)
    assert list(table.sent_messages) == pytest.approx(list(counted.ref_sent_messages), rel=tolerance)
    assert "network.latency is assumed" in result.stderr


def monitored(folder, ranks, steps):
    (folder / "in").write_text(f"{SCRIPT}run {steps}\n")
    command = f"mpirun {MONITORED} -np {ranks} lmp -in in -log {ranks}.log"
    subprocess.run(command.split(), cwd=folder, check=True, capture_output=True, timeout=300)
    lines = [line.split("\t") for path in folder.glob("sent.*") for line in path.read_text().splitlines()]
    sent = [line for line in lines if line[0] in ("E", "I")]
    return np.array([sum(int(line[column].split()[0]) for line in sent) for column in (3, 4)])


@pytest.mark.skipif(not shutil.which("lmp") or not shutil.which("mpirun"), reason="needs LAMMPS (lmp) and mpirun")
def test_a_fresh_lammps_run_sends_what_its_log_implies(tmp_path, monkeypatch):
    for name in ("ALLOW_RUN_AS_ROOT", "ALLOW_RUN_AS_ROOT_CONFIRM"):
        monkeypatch.setenv(f"OMPI_{name}", "1")
    for ranks in (2, 8):
        short, long = (monitored(tmp_path, ranks, steps) for steps in (20, 80))
        result = fl.fit(fl.Timestep, tmp_path / "2.log").model.replace(ranks=ranks).predict()
        assert [result.sent_bytes, result.sent_messages] == pytest.approx((long - short) / 60 / ranks, rel=0.05)
    assert np.isnan(result.ns_per_day)
    assert np.isnan(result.time_to_solution)
    [row] = (table := fl.forecast(tmp_path / "8.log", ranks=8)).itertuples()
    assert np.isnan(row.ns_per_day)
    assert row.steps_per_second == pytest.approx(1 / fl.read(tmp_path / "8.log").step_time[0])
    assert "LJ units" in table.attrs["advice"][0]


def test_two_ranks_swap_their_faces_and_nothing_else():
    """By hand: ghosts 1 nm deep on both faces, at 24 B each out and back. The periodic images along x and y go too."""
    step = fl.Timestep(job="lammps", atoms=100_000, density=100, cutoff=1, mesh_points=0, neighbour_interval=10**9)
    result = step.replace(ranks=2).predict()
    assert (result.sent_messages, result.sent_bytes) == pytest.approx((4, 4 * 12 * 12 * 100 * 24))
    assert step.replace(ranks=1).predict().sent_bytes == 0


@pytest.mark.parametrize(
    "values",
    [
        {"job": "lammps", "job.solver": "in_turn", "mesh_points": 0, "ranks": 12},
        {"job": "lammps", "job.reductions": 2, "ranks": 16},
        {"job": "gromacs", "ranks": 12},
        {"job": "gromacs", "ranks": 32},
        {"ranks": 27},
        {"ranks": 16, "exchange": "direct", "reductions": 3},
    ],
)
def test_the_simulation_sends_as_much_and_takes_as_long(values):
    assert fl.cross_check(fl.Timestep(atoms=20_000, **values), replications=2).agrees
