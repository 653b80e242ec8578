"""Real LAMMPS on two ranks with a delay before each send, against a forecast from one undelayed log.

It needs two idle cores, mpicc, and Debian's lammps, lammps-data and lammps-examples.
"""

import subprocess
import tempfile
from pathlib import Path

import jobs
import pandas as pd

import fabriclab as fl

DELAYS = (0, 30, 150)  # microseconds
REPEATS = 7
# Small enough for the delay to matter. Each has the steps that last about a second.
SCRIPTS = {
    "Lennard-Jones": (jobs.lennard_jones("7 7 7"), 2000),
    "the same, with list checks": (jobs.lennard_jones("10 6 6", lists="delay 0 every 1 check yes"), 1500),
    "EAM with a thermostat": (jobs.solid("fcc 3.615", "6 6 6", "eam", jobs.COPPER, "nvt temp 900 900 0.1"), 1500),
    "EAM with a barostat": (
        jobs.solid("fcc 3.615", "6 6 6", "eam", jobs.COPPER, "npt temp 900 900 0.1 iso 0 0 1"),
        1500,
    ),
    "salt with PPPM": (jobs.salt("10 10 16", "pppm 1e-3"), 400),
    "a peptide with PPPM and SHAKE": (jobs.peptide("1 1 1", "nvt temp 275 275 100"), 150),
}


def run(command: str, delay: int, folder: Path) -> str:
    words = f"mpirun -np 2 --oversubscribe -x LD_PRELOAD=./delay.so -x DELAY_US={delay} {command}".split()
    return subprocess.run(words, cwd=folder, check=True, capture_output=True, text=True).stdout


def quickest_runs(script: str, steps: int, folder: Path) -> dict[int, pd.DataFrame]:
    """For each delay, the run that the machine's other work disturbed least. The delays take turns."""
    (folder / "in").write_text(f"{script}run {steps}\n")
    runs: dict[int, list[pd.DataFrame]] = {delay: [] for delay in DELAYS}
    for delay in DELAYS * REPEATS:
        run("lmp -in in -log run.log", delay, folder)
        runs[delay].append(fl.read(folder / "run.log"))
    return {delay: pd.concat(each).nsmallest(1, "step_time") for delay, each in runs.items()}


def compare(folder: Path) -> pd.DataFrame:
    for source, options in (("delay.c", "-shared -fPIC -o delay.so"), ("ping_pong.c", "-o ping_pong")):
        subprocess.run(
            ["mpicc", "-O2", Path(__file__).resolve().with_name(source), *options.split()], cwd=folder, check=True
        )
    networks = {delay: fl.read(run("./ping_pong", delay, folder)) for delay in DELAYS}
    rows = []
    for name, (script, steps) in SCRIPTS.items():
        runs = quickest_runs(script, steps, folder)
        for delay in DELAYS[1:]:
            forecast = fl.forecast(runs[0], measured_on=networks[0], network=networks[delay], ranks_per_node=1)
            before, after = (runs[each].step_time.item() for each in (0, delay))
            rows.append((name, delay, after / before, forecast.step_time.item() / after - 1))
    return pd.DataFrame(rows, columns=["job", "delay_us", "real_slowdown", "error"])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        print(compare(Path(scratch)).to_string(index=False, formatters={"error": "{:+.1%}".format}))
