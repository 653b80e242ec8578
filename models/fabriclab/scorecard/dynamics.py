"""The rows of the timesteps and the GPU's clocks."""

from collections.abc import Iterator

from fabriclab.energy.phases import ClockPhases
from fabriclab.readers.measurements import dataset
from fabriclab.scorecard.md_jobs import traffic_rows
from fabriclab.scorecard.rows import ALL, HARDWARE, MEDIAN, Between, Row, Trial, Within, relative
from fabriclab.study.sweep import sweep


def timestep(trial: Trial) -> Iterator[Row]:
    cases = trial.drawn(
        120,
        9,
        ranks=Between(8, 64 if trial.quick else 512),
        atoms=Between(5, 1000),
        ranks_per_node=[1, 1, 4, 8, 32],
        cost_per_atom=Between(3e-8, 2e-6),
        mesh_points=[0, 5],
        exchange=["staged", "staged", "direct", "per_node"],
        overlap=[False, True],
        imbalance=[0, 0.1, 0.3],
        jitter=Between(1e-7, 3e-5),
        tail=["light", "heavy", "alps"],
        reductions=[1, 1, 5],
    )
    bounds = {"step_time": Within(0.15), "exchange_time": Within(0.2)}
    yield from trial.against_simulation("random steps", cases.eval("atoms = atoms * ranks"), bounds, length=20)
    yield from traffic_rows(trial.taking(3))


def wafer_timestep(trial: Trial) -> Iterator[Row]:
    cases = trial.drawn(
        30, atoms=Between(200, 1200), halo_radius=[2, 3, 4], wavelets=[2, 4, 6], virtual_channels=[1, 2, 4]
    )
    yield from trial.against_simulation(
        "paced wafers", cases, {"step_time": Within(0.1, ALL), "exchange_time": Within(0.1)}
    )
    yield from trial.against_simulation("jammed wafers", cases.assign(stride=2), {"step_time": Within(0.1)})


def clock_phases(trial: Trial) -> Iterator[Row]:
    cases = trial.drawn(
        30, policy=["app", "kernel", "phase"], objective=["energy", "time", "product"], switch_time=Between(1e-3, 0.1)
    )
    yield from trial.against_simulation("random switch times", cases, {"time": Within(0.02), "energy": Within(0.05)})
    clocks = dataset("gpu_clock_sweep").query("core_mhz >= 495")
    place = clocks.groupby("kernel").cumcount()
    unseen = (place % 2 == 1) & (place < place.max())
    table = sweep(ClockPhases(sweep=clocks[~unseen]), clocks[unseen])
    for name, measured, tolerance in (("time", "kernel_time_s", 0.01), ("energy", "energy_j", 0.04)):
        yield Row(
            name, "fit", "a V100", HARDWARE, True, relative(table[name], table[measured]), Within(tolerance, MEDIAN)
        )
