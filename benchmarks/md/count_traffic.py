"""Counts what real LAMMPS and GROMACS jobs send, with Open MPI's monitoring, and writes data/md_traffic.csv.

It needs Debian's lammps, lammps-data, lammps-examples and gromacs, and takes about an hour on two cores.
The ranks are oversubscribed, so the table has the logs' descriptions of the jobs, and none of their timers.
"""

import argparse
import subprocess
import tempfile
from pathlib import Path

import jobs
import numpy as np
import pandas as pd

import fabriclab as fl

RANKS = (2, 4, 8, 12, 16, 32, 48)
SHORT_RUN = 20  # steps; its messages, with those of the set-up, are subtracted
MONITORED = (
    "--oversubscribe --bind-to none --mca mpi_yield_when_idle 1 --mca pml ob1,monitoring --mca pml_monitoring_enable 2 "
    "--mca pml_monitoring_enable_output 3 --mca pml_monitoring_filename sent"
)


def sent(programs: str, command: str, ranks: int, folder: Path) -> np.ndarray:
    """The bytes and the messages of all ranks: those that the code sends (E), and those inside collectives (I)."""
    words = f"{programs}mpirun {MONITORED} -np {ranks} {programs}{command}".split()
    subprocess.run(words, cwd=folder, check=True, capture_output=True)
    total = np.zeros(2)
    for path in folder.glob("sent.*"):
        rows = [line.split("\t") for line in path.read_text().splitlines() if line.startswith(("E\t", "I\t"))]
        total += [sum(int(row[column].split()[0]) for row in rows) for column in (3, 4)]
        path.unlink()
    return total


def command_for(name: str, ranks: int, steps: int, folder: Path) -> str:
    if name in jobs.LAMMPS:
        (folder / "in").write_text(f"{jobs.LAMMPS[name]}run {steps}\n")
        return "lmp -in in -log run.log"
    options = jobs.GROMACS[name][3].format(quarter=max(ranks // 4, 1))
    return f"gmx_mpi -nobackup mdrun -nsteps {steps} -nstlist 20 -notunepme -noconfout -ntomp 1 -g run.log {options}"


def described(log: Path, name: str, per_step: np.ndarray) -> pd.DataFrame:
    run = fl.read(log).tail(1)
    timers = [each for each in run if each.endswith("_time")]
    others = ["file", "run", "benchmark", "ns_per_day", "cpu_use", "pair_max_over_mean", "pme_load", "final_output"]
    counted = dict(zip(["ref_sent_bytes", "ref_sent_messages"], per_step.round(2), strict=True))
    return run.drop(columns=timers + others, errors="ignore").assign(series=name, **counted)


def measure(name: str, programs: str, folder: Path) -> pd.DataFrame:
    if name in jobs.GROMACS:
        jobs.prepare_gromacs(name, folder)
    rows, steps = [], 40 if name.startswith("reax") else 100
    for ranks in RANKS:
        try:
            short, long = (
                sent(programs, command_for(name, ranks, each, folder), ranks, folder)
                for each in (SHORT_RUN, SHORT_RUN + steps)
            )
        except subprocess.CalledProcessError:
            print(f"{name} does not run on {ranks} ranks")
            continue
        rows.append(described(folder / "run.log", name, (long - short) / steps / ranks))
    return pd.concat(rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", help="the CSV file to write")
    parser.add_argument("--jobs", nargs="+", default=[*jobs.LAMMPS, *jobs.GROMACS])
    parser.add_argument("--full-lammps", default="", help="a folder with mpirun and an lmp that has MEAM and ReaxFF")
    given, tables = parser.parse_args(), []
    for job in given.jobs:
        needs_packages = job.startswith(("meam", "reax")) and given.full_lammps
        with tempfile.TemporaryDirectory() as scratch:
            tables.append(measure(job, f"{given.full_lammps}/" if needs_packages else "", Path(scratch)))
        pd.concat(tables).set_index("series").to_csv(given.out, float_format="%.10g")
