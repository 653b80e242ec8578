import io
import json

import numpy as np
import pandas as pd
import pytest

import fabriclab as fl
from fabriclab.core.files import json_text

WEIGHTS = np.array([[0, 1.5, 0, 2], [3, 0, 0, 0], [0, 0, 0, 4], [0, 5, 0, 0]])
CLEAN = "0,1.5,0,2\n3,0,0,0\n0,0,0,4\n0,5,0,0\n"
np.savetxt(NUMPY := io.StringIO(), WEIGHTS)
FORMS = {
    "bare": CLEAN,
    "numpy": NUMPY.getvalue(),
    "pandas": pd.DataFrame(WEIGHTS).to_csv(),
    "header only": pd.DataFrame(WEIGHTS).to_csv(index=False),
    "reordered labels": pd.DataFrame(WEIGHTS).iloc[::-1, [2, 0, 1, 3]].add_prefix("node ").to_csv(index_label="from"),
    "spreadsheet": "\ufeffMy traffic\r\n\r\n" + CLEAN.replace(",", ";").replace(".", ",").replace("\n", "\r\n"),
    "blank diagonal": ",1.5,0,2\n3,,0,0\n0,0,,4\n0,5,0,\n",
    "list": "Src,Dst,Weight\n0,1,1.5\n0,3,2\n1,0,3\n2,3,4\n3,1,5\n",
}


def dense(mesh):
    weights = np.zeros((4, 4))
    weights[mesh.traffic.source, mesh.traffic.destination] = mesh.traffic.weight
    return weights.tolist()


@pytest.mark.parametrize("form", FORMS)
def test_any_form_gives_the_same_matrix(write, form):
    assert dense(fl.Mesh(side=2, traffic=write(FORMS[form]))) == WEIGHTS.tolist()


def test_a_matrix_survives_a_saved_fit_and_a_sweep(write):
    mesh = fl.Mesh(side=2, traffic=WEIGHTS)
    assert dense(mesh.replace(traffic=json.loads(json_text(mesh.parameter("traffic").dump(mesh.traffic))))) == dense(
        mesh
    )
    table = fl.sweep(fl.Mesh(side=2), traffic=["uniform", write(CLEAN)])
    assert table.latency[0] != table.latency[1] == mesh.predict().latency
    with pytest.raises(fl.FabriclabError, match="save it as CSV"):
        fl.sweep(mesh, traffic=["uniform", WEIGHTS])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("4", "-4"), "line 3: the cell from 2 to 3: -4 is not valid"),
        (CLEAN.replace("5,0,0", "x,0,0"), "line 4: the cell from 3 to 1: 'x'"),
        (CLEAN.replace("3,0,0,0", "3,0,0"), "line 2: the cell from 1 to 3 is missing"),
        (CLEAN.replace("3,0,0,0", "3,0,0,0,1"), "line 2: the cell from 1 to 4 is one too many"),
        ("0,1\n1,0\n", "2 x 2, and 4 nodes need 4 x 4: the cell from 0 to 2 is missing"),
        (FORMS["pandas"].replace("\n2,", "\n9,"), "line 4: the node '9' is unknown"),
        ("source,destination\n0,1\n2,4\n", "line 3: destination: node 4 is unknown"),
        ("source,destination,weight\n0,1,-1\n", "line 2: weight: -1 is not valid"),
        ("source,destination,gigabytes\n0,1,5\n", "is it 'gigabytes'"),
        ("0,0,0,0\n" * 4, "nothing is sent"),
    ],
)
def test_a_bad_cell_is_named(write, text, message):
    with pytest.raises(fl.FabriclabError, match=f"traffic: .*{message}"):
        fl.Mesh(side=2, traffic=write(text))
