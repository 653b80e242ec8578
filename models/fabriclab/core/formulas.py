"""Closed forms, written once in SymPy: the expression that is displayed is the one that is evaluated."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import numpy as np
import sympy as sp
from sympy.printing.latex import LatexPrinter
from sympy.printing.numpy import SciPyPrinter
from sympy.utilities.lambdify import implemented_function

from fabriclab.core.parameters import Array, Numeric

_PRINTING = {"fully_qualified_modules": False, "inline": True, "allow_unknown_functions": True}


def special(name: str, latex: str = "") -> Callable[[Callable[..., Numeric]], Any]:
    """Decorator: make a NumPy function a SymPy one, displayed as `name` or as `latex` round its `%s`.

    The original stays as `.numeric`.
    """

    def decorate(function: Callable[..., Numeric]) -> Any:
        symbolic = implemented_function(name, function)
        symbolic.numeric = staticmethod(function)
        if latex:
            symbolic._latex = lambda call, printer: latex % tuple(map(printer._print, call.args))
        return symbolic

    return decorate


class _Printer(SciPyPrinter):  # type: ignore[misc]
    """SymPy's own And and Or stack their arguments, and so fail to broadcast."""

    def _print_And(self, expression: sp.And) -> str:
        return " & ".join(f"({self._print(part)})" for part in expression.args)

    def _print_Or(self, expression: sp.Or) -> str:
        return " | ".join(f"({self._print(part)})" for part in expression.args)

    def _print_Piecewise(self, expression: sp.Piecewise) -> str:
        text = 'float("nan")'
        for value, condition in reversed(expression.args):  # `select` costs several times as much as `where`
            chosen = self._print(value)
            text = chosen if condition is sp.true else f"where({self._print(condition)}, {chosen}, {text})"
        return f"({text})"

    def _print_Sum(self, expression: sp.Sum) -> str:
        index, first, last = map(self._print, expression.limits[0])
        return f"_sum(lambda {index}: {self._print(expression.function)}, {first}, {last}, _dimensions)"


class _Typesetter(LatexPrinter):  # type: ignore[misc]
    """Leaves out the tiny terms that only guard against rounding, or against a division by zero."""

    def _print(self, expression: Any, **options: Any) -> str:
        if isinstance(expression, sp.Add | sp.Max):
            kept = [each for each in expression.args if not (each.is_Float and abs(each) <= 1e-12)]
            expression = expression if len(kept) == len(expression.args) else expression.func(*kept)
        return super()._print(expression, **options)


def _sum(term: Callable[[Numeric], Numeric], first: int, last: Numeric, dimensions: int) -> Numeric:
    """A sum whose upper limit differs from point to point."""
    index = np.arange(first, np.max(last) + 1, dtype=float).reshape(-1, *[1] * dimensions)
    return np.where(index <= last, term(index), 0).sum(axis=0)


@cache
def _compiled_with(expression: sp.Basic, names: tuple[str, ...]) -> Callable[..., Numeric]:
    inputs = [sp.Symbol(name) for name in (*names, "_dimensions")]
    return sp.lambdify(inputs, expression, [{"_sum": _sum}, "scipy", "numpy"], _Printer(_PRINTING), dummify=False)


def evaluate_with(expression: sp.Basic, values: Mapping[str, Any]) -> Numeric:
    """An expression that may hold sums and unknown functions. `values` has its symbols and functions, by name."""
    dimensions = max(np.ndim(value) for value in values.values())
    return _compiled_with(expression, tuple(values))(*values.values(), dimensions)


@cache
def _compiled(given: Any) -> tuple[list[sp.Symbol], Callable[..., Numeric]]:
    expression = sp.sympify(given, strict=True)
    inputs = sorted(expression.free_symbols, key=str)
    return inputs, sp.lambdify(inputs, expression, ["scipy", "numpy"], _Printer(_PRINTING), dummify=True)


@cache
def equation(left: Any, right: Any) -> tuple[sp.Eq]:
    """What a `Solved` shows, if it is one equation."""
    return (sp.Eq(left, right, evaluate=False),)


@dataclass(frozen=True, eq=False)
class Formula:
    """`symbol = expression` at the points `where` a condition holds. For each symbol, the first that holds wins."""

    symbol: sp.Symbol
    expression: Any
    meaning: str
    where: Any = field(default=sp.true, kw_only=True)

    def evaluate(self, sheet: "Sheet") -> Numeric:
        return sheet.evaluate(self.expression)

    def equations(self) -> Sequence[sp.Eq]:
        return equation(self.symbol, self.expression)

    def latex(self) -> str:
        equations = r", \qquad ".join(map(_Typesetter({"ln_notation": True}).doprint, self.equations()))
        return equations if self.where is sp.true else rf"{equations} \qquad \text{{if }} {sp.latex(self.where)}"

    def _repr_markdown_(self) -> str:
        if not self.equations():
            return f"${sp.latex(self.symbol)}$: {self.meaning}."
        return f"{self.meaning}:\n\n$${self.latex()}$$"

    def __repr__(self) -> str:
        equations = ", ".join(f"{equation.lhs} = {equation.rhs}" for equation in self.equations())
        equations = equations or f"{self.symbol}: {self.meaning}"
        return equations if self.where is sp.true else f"{equations}  if {self.where}"


@dataclass(frozen=True, eq=False, repr=False)
class Solved(Formula):
    """A fixed point, a sum or a recurrence: `expression` lists its equations, and `solver(*inputs)` solves them."""

    solver: Callable[..., Numeric]
    inputs: Sequence[sp.Expr] = ()
    steps: Sequence[Formula] = ()  # what the solver works through, to be shown with it
    sampled: bool = field(default=False, kw_only=True)  # the solver draws at random, with a fixed seed

    def evaluate(self, sheet: "Sheet") -> Numeric:
        return self.solver(*map(sheet.evaluate, self.inputs))

    def equations(self) -> Sequence[sp.Eq]:
        return self.expression

    def _repr_markdown_(self) -> str:
        steps = "\n\n".join(step._repr_markdown_() for step in self.steps)
        return super()._repr_markdown_() + f"\n\n<details><summary>Its steps</summary>\n\n{steps}\n\n</details>" * bool(
            steps
        )


class Sheet:
    """The values of a model's symbols over an array of points, each worked out when first asked for."""

    def __init__(self, formulas: Iterable[Formula], given: Mapping[sp.Symbol, Numeric]) -> None:
        self.formulas = list(formulas)
        self.used: set[Formula] = set()
        self._cases: dict[sp.Symbol, list[Formula]] = {}
        for formula in self.formulas:
            self._cases.setdefault(formula.symbol, []).append(formula)
        # Floats, because integer arrays overflow silently and Python's floats raise on a division by zero.
        self._values = {symbol: np.asarray(value, dtype=float) for symbol, value in given.items()}
        self._shape = np.broadcast_shapes(*{value.shape for value in self._values.values()})

    def __getitem__(self, symbol: sp.Symbol) -> Array:
        if symbol not in self._values:
            self._values[symbol] = self._find(symbol)
        return self._values[symbol]

    def evaluate(self, expression: Any) -> Numeric:
        inputs, function = _compiled(expression)
        with np.errstate(all="ignore"):
            return function(*[self[symbol] for symbol in inputs])

    def _find(self, symbol: sp.Symbol) -> Array:
        with np.errstate(all="ignore"):
            return self._first_to_hold(symbol, self._cases.get(symbol, []))

    def _first_to_hold(self, symbol: sp.Symbol, cases: Sequence[Formula]) -> Array:
        if not cases:
            raise NotImplementedError(f"no parameter or formula gives {symbol} at every point")
        always = cases[0].where is sp.true
        holds: Any = always or np.asarray(self.evaluate(cases[0].where))
        if not (always or holds.any()):
            return self._first_to_hold(symbol, cases[1:])
        self.used.add(cases[0])
        if always or holds.all():
            return np.asarray(cases[0].evaluate(self), dtype=float)
        # Each case sees only its own points, so none is evaluated where it does not apply.
        holds = np.broadcast_to(holds, self._shape)
        values = np.empty(self._shape)
        values[holds] = cases[0].evaluate(_Part(self, holds))
        values[~holds] = _Part(self, ~holds)._first_to_hold(symbol, cases[1:])
        return values

    def _knows(self, symbol: sp.Symbol) -> bool:
        return symbol in self._values


class _Part(Sheet):
    """The points of a sheet that a mask selects."""

    def __init__(self, whole: Sheet, mask: Array) -> None:
        self.formulas, self.used, self._cases = whole.formulas, whole.used, whole._cases
        self._values, self._shape = {}, (np.count_nonzero(mask),)
        self._whole, self._mask = whole, mask

    def _knows(self, symbol: sp.Symbol) -> bool:
        return symbol in self._values or self._whole._knows(symbol)

    def _find(self, symbol: sp.Symbol) -> Array:
        if not self._whole._knows(symbol):
            return super()._find(symbol)
        value = self._whole[symbol]
        return np.broadcast_to(value, self._mask.shape)[self._mask] if value.ndim else value
