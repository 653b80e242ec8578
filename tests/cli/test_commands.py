import io
import json
import os
from pathlib import Path

import pandas as pd
import pytest

from fabriclab.cli.notebooks import lab_command
from fabriclab.core import catalogue

TIMES = "host,size,time\n" + "".join(
    f"{host},{size},{latency + size / 1e9}\n" for host, latency in (("a", 1e-6), ("b", 3e-6)) for size in (1, 1e4, 1e6)
)


def table(result):
    return pd.read_csv(io.StringIO(result.stdout))


def test_every_listed_model_is_described(cli):
    for entry in json.loads(cli("list", "--json").stdout):
        described = json.loads(cli("describe", entry["name"], "--json").stdout)
        assert [each["name"] for each in described["parameters"]] == list(catalogue.find(entry["name"]).parameters())
        assert "Evidence" in cli("describe", entry["name"]).stdout


def test_people_get_units_and_programs_base_units(cli):
    assert "10 Mop/s" in cli("predict", "rnic").stdout
    assert "40 Mop/s" in cli("predict", "rnic", "connections=1,4096").stdout
    assert list(table(cli("predict", "rnic", "connections=1,4096", "--csv")).message_rate) == [4e7, 1e7]


def test_a_table_runs_in_order(cli, write):
    cases = write("note,connections,policy,hit_ratio\n=x,2048,fifo,0.4\ny,,,0.3\n")
    found = table(cli("simulate", "connection-cache", "--table", cases, "--csv"))
    assert list(found.hit_ratio) == pytest.approx([0.5, 0.25], abs=0.002)
    assert all(found.hit_ratio_low < found.hit_ratio_high)
    assert (list(found.note), list(found.measured_hit_ratio)) == (["'=x", "y"], [0.4, 0.3])


def test_check_exits_with_1_on_disagreement(cli):
    assert "sim_time" in table(cli("check", "toys:Link", "--csv"))
    for extra in ([], ["size=1,2"], ["--json"]):
        assert "disagree" in cli("check", "toys:WrongLink", *extra, status=1).stdout


def test_show_writes_a_table(cli, write):
    shown = table(cli("predict", "connection-cache", "trace=" + write("1 2 1 2"), "--show", "miss_curve", "--csv"))
    assert list(shown.miss_ratio) == [1, 0.5]


def test_a_fit_by_group_predicts_each_groups_cases(cli, write):
    cases = write("host,size\nb,2000\na,2000\n", "cases.csv")
    direct = table(cli("fit", "toys:Link", write(TIMES), "--by", "host", "--table", cases, "--save", "f.json", "--csv"))
    assert list(direct.time) == pytest.approx([5e-6, 3e-6])
    assert table(cli("predict", "toys:Link", "--from", "f.json", "--table", cases, "--csv")).equals(direct)


def test_from_fills_a_nested_model_and_no_namesake(cli, write):
    cli("fit", "toys:Link", write(TIMES), "--by", "host", "--save", "f.json")
    result = cli("predict", "toys:Route", "--from", "f.json", "host=b", "link.size=2e6", "--csv")
    assert table(result).time[0] == pytest.approx(3 * (3e-6 + 2e-3))
    assert "sets link.latency=3 us, link.bandwidth=1 GB/s" in result.stderr
    assert "extrapolation" in result.stderr
    assert "no part of rnic" in cli("predict", "rnic", "--from", "f.json", status=2).stderr


def test_read_supplies_what_a_file_lacks(cli, write):
    assert set(table(cli("read", write(TIMES), "ranks=2", "--csv")).ranks) == {2}


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("predict rnik", "did you mean 'rnic'"),
        ("predict nowhere:Model", "cannot import"),
        ("predict rnic capacity=-1", "capacity: -1"),
        ("predict rnic capacity=1,024", "thousands mark"),
        ("predict rnic capacity", "expected name=value"),
        ("predict rnic slots=1 slots=2", "given twice"),
        ("predict rnic --table missing.csv", "missing.csv: cannot read"),
        ("predict rnic --table data.csv", "data.csv: line 3: slots: 0"),
        ("simulate queue --seed x", "seed: 'x'"),
        ("simulate rnic connections=64,1e9", "too large"),
        ("fit rnic data.csv", "nothing to fit to"),
        ("fit rnic data.csv --save data.csv", "would overwrite"),
        ("sweep connection_cache conections=1 --out o", "did you mean 'connections'"),
        ("sweep connection_cache miss_penalty=1GB --out o", "wrong unit"),
        ("sweep data.csv --out o", "not a Jupyter notebook"),
        ("sweep connection_cache --out .", "holds other files"),
    ],
)
def test_bad_input_gets_one_message(cli, write, words, message):
    write("slots\n1\n0\n" if "--table" in words else "slots\n1\n")
    result = cli(*words.split(), status=2)
    assert message in result.stderr
    assert (result.stdout, result.stderr.count("\n")) == ("", 1)


@pytest.mark.parametrize("user", [0, 1000])
def test_lab_keeps_jupyters_protections(monkeypatch, user):
    monkeypatch.setattr(os, "geteuid", lambda: user, raising=False)
    command = " ".join(lab_command(Path(), [])[1:])
    assert ("--allow-root" in command) == (user == 0)
    assert not any(word in command for word in ("token=", "ip="))
