"""A program's time and energy in symbols. Launch i runs at the clock f_i that the plan gives it."""

from functools import cache

import sympy as sp

from fabriclab.core.formulas import Formula, equation

tau = sp.Symbol("tau")  # the time for a change of clock
e = sp.Symbol("e")  # the energy for a change of clock
P_idle = sp.Symbol("P_idle")  # a GPU's power between kernels
w = sp.Symbol("w")  # multiplies the work of every launch
R = sp.Symbol("R")  # rounds of the program
cv = sp.Symbol("c_v")  # the standard deviation of a launch's time, over its mean
f_0 = sp.Symbol("f_0")  # a clock that is held throughout
f_min = sp.Symbol("f_min")  # the lowest clock that is used
f_mem = sp.Symbol("f_mem")  # the memory's clock

T = sp.Symbol("T")  # the program's time
E = sp.Symbol("E")  # the energy of all the GPUs
EDP = sp.Symbol("EDP")  # the product of the two
n = sp.Symbol("n")  # changes of clock
G = sp.Symbol("G")  # GPUs
T_busy = sp.Symbol("T_busy")  # the time in kernels, summed over the GPUs
E_busy = sp.Symbol("E_busy")  # the energy in kernels
gap = sp.Symbol("gap")  # how much better another plan could be

i = sp.Symbol("i")  # a launch
N = sp.Symbol("N")  # launches in all
f = sp.Symbol("f")  # any clock
clock = sp.IndexedBase("f")  # a launch's clock
end = sp.IndexedBase("end")  # when it ends
ready = sp.IndexedBase("ready")  # when the last of those for which it waits has ended
changed = sp.IndexedBase("x")  # 1 if its GPU changes clock before it
communication = sp.IndexedBase("c")  # its time in MPI
time = sp.Function("t_i")  # its time at a clock
power = sp.Function("P_i")  # its power at a clock
a = sp.Symbol("a")  # the part of its time that no clock shortens
b = sp.Symbol("b")  # the cycles of the rest
P_0 = sp.Symbol("P_0")  # its power from leakage
P_1 = sp.Symbol("P_1")  # from switching at the least voltage
P_3 = sp.Symbol("P_3")  # from switching as the voltage rises with the clock

TIME_IN_KERNELS = equation(T_busy, sp.Sum(time(clock[i]), (i, 1, N)))
ENERGY_IN_KERNELS = equation(E_busy, sp.Sum(power(clock[i]) * time(clock[i]), (i, 1, N)))
CHANGES = equation(n, sp.Sum(changed[i], (i, 1, N)))
TOTALS = (
    Formula(E, E_busy + P_idle * (G * T - T_busy) + n * e, "Outside its kernels, a GPU draws its idle power"),
    Formula(EDP, E * T, "The energy-delay product"),
)


@cache
def schedule(hide_switches: bool) -> list[Formula]:
    """From the launches' clocks to when each of them ends. Launch i - 1 is the one before it on its GPU."""
    communicated, switch = ready[i] + communication[i], tau * changed[i]
    start = sp.Max(communicated, end[i - 1] + switch, evaluate=False) if hide_switches else communicated + switch
    return [
        Formula(time(f), w * (a + b / f), "A launch's time, with $a$ and $b$ from the two nearest measured clocks"),
        Formula(
            power(f),
            P_0 + P_1 * f + P_3 * f**3,
            "Its power, fitted to all the measured clocks, or interpolated if there are fewer than four",
        ),
        Formula(changed[i], 1 - sp.KroneckerDelta(clock[i], clock[i - 1]), "Whether its GPU changes clock before it"),
        Formula(
            end[i],
            start + time(clock[i]),
            "It is ready when the launch before it and those that it names have ended, and then communicates for $c_i$",
        ),
    ]
