"""How the model of GPU clocks compares with simulation, outside tables and papers' claims."""

from collections.abc import Iterator

from fabriclab.energy.phases import ClockPhases
from fabriclab.readers.measurements import dataset
from fabriclab.study.evidence import HARDWARE, MEDIAN, Between, Claim, Row, Trial, Within, relative
from fabriclab.study.sweep import sweep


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


def clock_phases_claims(quick: bool) -> Iterator[Claim]:
    runs = dataset("gpu_phase_policies").query("suspect_units == 0 and gpu == 'multi'")
    times = runs[runs["application"].str.lower() == "miniweather"].set_index("policy")["time_median_ms"]
    note = "recomputed from its medians; its kernel times are not published, so we cannot predict it"
    gain = times["app"] / times["phase_hidden_in_mpi"]
    yield Claim(
        "GPU clock phases", "speed-up over one clock", 3.63, gain, "ratio", note, "unisa-hpc/sc24-ad-ae@1dc69f7"
    )
