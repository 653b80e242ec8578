import doctest
import re

import numpy as np
import pytest

import fabriclab as fl
from fabriclab.lab import notebooks

every_lesson = pytest.mark.parametrize("path", notebooks.lessons().values(), ids=notebooks.lessons())


@every_lesson
def test_the_answers_to_the_exercises(path):
    prose = "\n".join(cell.source for cell in notebooks.load(path).cells if cell.cell_type == "markdown")
    answers = re.findall(r"```pycon\n(.*?)```", prose, re.DOTALL)
    assert len(answers) == prose.count("<details>") >= 2
    for answer in answers:
        test = doctest.DocTestParser().get_doctest(answer, {"fl": fl, "np": np}, path.name, None, 0)
        assert doctest.DocTestRunner().run(test).failed == 0


@every_lesson
def test_a_lesson_is_stored_run_and_clean(path):
    notebook = notebooks.load(path)
    code = [cell for cell in notebook.cells if cell.cell_type == "code"]
    assert [cell.execution_count for cell in code] == list(range(1, len(code) + 1))
    assert notebooks.parameters(notebook)
    assert not re.search(r'jupyter\.widget|"stderr"|site-packages', path.read_text("utf-8"))


def test_copying_keeps_a_users_work(tmp_path):
    mine = tmp_path / notebooks.find("start_here").name
    mine.write_text("mine")
    notebooks.copy_lessons(tmp_path)
    assert mine.read_text() == "mine"
    assert len(list(tmp_path.iterdir())) == len(notebooks.lessons())
