import dataclasses
import pickle
import subprocess
import sys

import numpy as np
import pytest
import sympy as sp

import fabriclab as fl
from fabriclab.core import simulation
from toys import Link, Route


def test_import_loads_nothing_heavy():
    code = "import sys, fabriclab; print({'numba', 'matplotlib', 'papermill', 'ipywidgets'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"capacity": -1}, "capacity: -1 is not valid; expected a whole number from 1"),
        ({"capacity": 1.5}, "whole number"),
        ({"capacity": True}, "not valid"),
        ({"miss_penalty": float("nan")}, "miss_penalty: nan"),
        ({"miss_penalty": np.array([1, np.nan])}, "miss_penalty: nan"),
        ({"miss_penalty": "4 KiB"}, "expected a time"),
        ({"conections": 4}, "did you mean 'connections'"),
        ({"policy": "lur"}, "did you mean 'lru'"),
        ({"capacity": [1, 2], "slots": [1, 2, 3]}, "do not broadcast"),
    ],
)
def test_bad_values_are_named(values, message):
    with pytest.raises(ValueError, match=message):
        fl.Rnic(**values)


def test_a_model_is_frozen():
    with pytest.raises(dataclasses.FrozenInstanceError):
        fl.Rnic().capacity = 3


def test_the_displayed_expression_is_the_evaluated_one():
    result = fl.Rnic(connections=3000).predict()
    known = dict(result.model.givens())
    for formula in result.formulas:
        known[formula.symbol] = formula.expression.subs(known)
    assert float(known[sp.Symbol("X")]) == pytest.approx(result.message_rate)


def test_a_seed_decides_the_result_on_any_number_of_cores(monkeypatch):
    results = []
    for count in (1, 3):
        monkeypatch.setattr(simulation, "cores", lambda count=count: count)
        results.append(dict(fl.Queue().simulate(5, length=5000)))
    assert results[0] == results[1] != dict(fl.Queue().simulate(6, length=5000))


def test_too_large_a_simulation_is_refused_with_its_size():
    with pytest.raises(fl.FabriclabError, match=r"about 1e\+13 events.*max_events"):
        fl.Queue().simulate(length=10**12)
    with pytest.raises(fl.FabriclabError, match="GB of memory"):
        fl.Rnic(connections=1e9).simulate()


def test_nested_list_and_table_parameters(write):
    route = Route(shape="2 3", stops=write("delay\n1\n2\n"), **{"link.latency": "1 s", "link.size": 0})
    assert route.predict().time == 5 + 3
    assert Route().link.latency == 1e-6


def test_results_pickle():
    for result in (Link().predict(), Link().simulate(length=10)):
        assert dict(pickle.loads(pickle.dumps(result))) == dict(result)


def test_a_file_name_stays_text_in_a_notebook(write):
    page = fl.ConnectionCache(trace=write("1\n2\n", "a&b $x$.txt"))._repr_markdown_()
    assert "a&b" not in page
    assert "$x$" not in page


class Trip(fl.Model):
    via: fl.Model | None = fl.plugin(None, "What it passes", [fl.Queue, fl.Rnic], ["connections"])
    link: Link | None = fl.plugin(None, "Its last link", [Link])


def test_a_plugin_is_off_until_it_is_named():
    assert Trip().in_use() == {"via": "none", "link": "none"}
    assert Trip(**{"link.latency": "2 s"}).link.latency == 2
    trip = Trip(via="rnic", **{"via.slots": 4})
    assert repr(trip) == repr(Trip(**trip.settings())) == "Trip(via='rnic', via.slots=4)"
    assert trip.replace(via="rnic").via.slots == 4
    assert trip.replace(via="none").via is None
    with pytest.raises(fl.FabriclabError, match="say which via it is: none, queue, rnic"):
        Trip(**{"via.slots": 4})
    with pytest.raises(fl.FabriclabError, match="unknown Queue parameter 'slots'"):
        Trip(via="queue", **{"via.slots": 4})
    with pytest.raises(fl.FabriclabError, match=r"unknown Trip parameter 'via\.connections'"):
        trip.replace(**{"via.connections": 4})


def test_a_metric_has_the_least_exact_method_that_went_into_it():
    x, plain, solved, drawn, later = sp.symbols("x a b c d")

    class Steps(fl.Model):
        start: float = fl.number(1, "A number", x)
        metrics = tuple(fl.Metric(each.name, "A step", each) for each in (plain, solved, drawn, later))

        def formulas(self):
            yield fl.Formula(plain, 2 * x, "Twice it")
            yield fl.Solved(solved, (), "Its root, by a solver", solver=np.sqrt, inputs=[plain])
            yield fl.Solved(drawn, (), "As if drawn", solver=np.sqrt, inputs=[solved], sampled=True)
            yield fl.Formula(later, plain + solved, "Only for large ones", where=x > 5)
            yield fl.Formula(later, plain, "Otherwise")

    assert [Steps().predict().method(name) for name in "abcd"] == ["algebra", "numerical", "sampled", "algebra"]
    assert Steps(start=[1, 9]).predict().method("d") == "numerical"
    assert "$b$: Its root, by a solver." in Steps()._repr_markdown_()
