"""What Shift-Tab shows of each public name, and that its example runs."""

import doctest
import inspect

import pytest
from IPython.core.completer import IPCompleter, provisionalcompleter

import fabriclab as fl


@pytest.mark.parametrize("name", fl.__all__)
def test_the_example_runs(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    example = doctest.DocTestParser().get_doctest(
        inspect.getdoc(getattr(fl, name)), {"__name__": "example"}, name, None, 0
    )
    failed, tried = doctest.DocTestRunner().run(example)
    assert tried >= 2
    assert not failed


def test_a_models_docstring_holds_its_declarations():
    text = " ".join(inspect.getdoc(fl.Rnic).split())
    assert "miss_penalty : a number from 0 s up, in s; default" in text
    assert all(each.meaning in text for each in fl.Rnic.metrics)
    assert all(each in text for each in fl.Rnic.assumptions)


def test_a_parameter_may_be_called_sources():
    class FanIn(fl.Model):
        """Several senders."""

        sources: int = fl.number(4, "Senders")
        metrics = fl.Queue.metrics

    assert "References" not in FanIn.__doc__
    assert FanIn(sources=8).sources == 8


@pytest.mark.parametrize(
    ("typed", "wanted"),
    [("fl.Rnic(miss_pen", "miss_penalty="), ("result.message_r", "message_rate"), ("fl.number(at_le", "at_least=")],
)
def test_parameters_and_metrics_complete(typed, wanted):
    completer = IPCompleter(namespace={"fl": fl, "result": fl.Rnic().predict()})
    completer.disable_matchers = ["IPCompleter.magic_matcher", "IPCompleter.custom_completer_matcher"]
    with provisionalcompleter():
        assert any(each.text.endswith(wanted) for each in completer.completions(typed, len(typed)))
