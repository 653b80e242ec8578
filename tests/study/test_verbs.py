import pandas as pd
import pytest

import fabriclab as fl
from toys import Link, Route, WrongLink


def test_cross_check_catches_a_wrong_formula():
    assert fl.cross_check(Link()).verdict("time") == "agree"
    assert not fl.cross_check(WrongLink())
    assert fl.cross_check(Link(), length=1, replications=3).verdict("time") == "inconclusive"


def test_sweep_makes_a_grid_with_dotted_names():
    table = fl.sweep(Route(**{"link.size": 0}), shape=["1", "2 2"], **{"link.latency": ["1 s", 2]})
    assert list(table) == ["shape", "link.latency", "time"]
    assert table.to_numpy().tolist() == [["1", 1, 1], ["1", 2, 2], ["2 2", 1, 4], ["2 2", 2, 8]]


def test_a_table_keeps_its_order_blanks_and_other_columns():
    cases = pd.DataFrame({"note": list("abc"), "latency": [3, None, "2 s"], "time": [7, 8, 9]})
    table = fl.sweep(Link(size=0, latency=5), cases)
    assert (list(table.note), list(table.time), list(table.measured_time)) == (list("abc"), [3, 5, 2], [7, 8, 9])


def test_a_misspelt_column_warns():
    with pytest.warns(fl.FabriclabWarning, match="did you mean 'latency'"):
        fl.sweep(Link(), pd.DataFrame({"latancy": [1]}))


def test_a_simulated_row_does_not_depend_on_the_others():
    both, alone = (fl.sweep(Link(), method="simulate", size=sizes) for sizes in ([1, 2], [2]))
    assert both.time[1] == alone.time[0]


def test_solve_inverts():
    assert fl.solve(Link(), "size", time="2 us") == pytest.approx(12500)
    assert fl.solve(fl.Rnic(connections=1000), "capacity", hit_ratio=0.9) == 900
    assert list(fl.solve(fl.Rnic(connections=[10, 100]), "capacity", hit_ratio=0.5)) == [5, 50]
    with pytest.raises(fl.FabriclabError, match="no capacity gives message_rate of at least 50 Mop/s"):
        fl.solve(fl.Rnic(), "capacity", message_rate="50 Mop/s")


def test_sensitivity_gives_each_terms_share():
    table = fl.sensitivity(Link(latency=3, size=1, bandwidth=1)).set_index("parameter")
    assert table.index[0] == "latency"
    assert dict(table.elasticity) == pytest.approx({"latency": 0.75, "size": 0.25, "bandwidth": -0.25})
