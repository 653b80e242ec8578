"""Models as a user would write them, with every kind of parameter."""

import pandas as pd
import sympy as sp

import fabriclab as fl

L, B, s, T, n, T_link, extra = sp.symbols("L B s T n T_link e")


class Link(fl.Model):
    """A message crosses a link after a random delay."""

    latency: float = fl.number("1 us", "Mean delay", L, "s")
    bandwidth: float = fl.number("100 Gb/s", "Bytes a second", B, "B/s", positive=True)
    size: float = fl.number("4 KiB", "Bytes in the message", s, "B")

    metrics = (fl.Metric("time", "Time to cross", T, "s", tolerance=0.01),)
    fitting = fl.Fitting(free=["latency", "bandwidth"])

    def formulas(self):
        return [fl.Formula(T, L + s / B, "Delay, then transfer")]

    def play(self, run):
        return {"time": run.rng.exponential(self.latency, run.length).mean() + self.size / self.bandwidth}


class WrongLink(Link):
    def formulas(self):
        return [fl.Formula(T, 2 * L + s / B, "A round trip, by mistake")]


class Route(fl.Model):
    """Several links in a row."""

    link: Link = fl.nested(Link(), "Each link")
    shape: tuple = fl.numbers("1 2", "Hops in each dimension", fl.Number(None, "Hops", whole=True))
    stops: pd.DataFrame = fl.table(None, "Extra delays", lambda x: x if isinstance(x, pd.DataFrame) else pd.read_csv(x))
    latency: float = fl.number(0, "A namesake of the link's parameter", L, "s")

    metrics = (fl.Metric("time", "Time to cross", T, "s", tolerance=0.01),)
    fitting = fl.Fitting(free=["link.latency"])

    def givens(self):
        stopped = 0 if self.stops is None else self.stops.delay.sum()
        return super().givens() | {T_link: self.link.predict().time, n: sum(self.shape), extra: stopped}

    def formulas(self):
        return [fl.Formula(T, n * T_link + L + extra, "Hop by hop")]
