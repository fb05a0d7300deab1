from concurrent.futures import ThreadPoolExecutor

import pytest


def test_four_pandas_runs_at_once_share_no_random_state(client):
    code = """
import random, uuid, numpy as np, pandas as pd
[np.random.rand(), np.random.default_rng().random(), random.random(), uuid.uuid4(),
 tuple(pd.Series(range(1000)).sample(9))]
"""
    with ThreadPoolExecutor(4) as threads:
        draws = [result.value for result in threads.map(client.run, [code] * 4)]
    assert [len(set(column)) for column in zip(*draws, strict=True)] == [4] * 5


def test_scipy_and_scikit_learn_work_under_the_default_limits(client):
    code = """
from scipy import optimize
from sklearn.datasets import load_iris
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import cross_val_score
scores = cross_val_score(RandomForestClassifier(5, n_jobs=-1, random_state=0), *load_iris(return_X_y=True), n_jobs=-1)
scores.mean() > 0.9, round(optimize.minimize_scalar(lambda x: (x - 2) ** 2).x, 3)
"""
    result = client.run(code)
    assert (result.value, result.stderr) == ((True, 2.0), ""), result.text


def test_heavy_libraries_are_loaded_only_for_scripts_that_import_them(client):
    code = "import sys\nresult = 'pandas' in sys.modules\n"
    assert client.run(code + "import pandas").value is True
    assert client.run(code).value is False


@pytest.mark.parametrize(
    ("code", "count"),
    [
        ("plt.plot([1, 2]); plt.show()", 1),
        ("plt.plot([1, 2]); plt.show(); plt.plot([2, 1]); plt.show(block=False)", 2),
        ("plt.subplots(); plt.subplots()", 2),
        ("figure, _ = plt.subplots(); figure.show(); figure", 1),
        ("plt.plot([1, 2]); plt.close()", 0),
        ("plt.plot([1, 2]); plt.show(); 1 / 0", 1),
    ],
)
def test_figures_shown_or_left_open_come_back(client, code, count):
    result = client.run(f"import matplotlib.pyplot as plt\n{code}")
    assert [image[:4] for image in result.images] == [b"\x89PNG"] * count
    assert (result.files, result.stderr) == ({}, "")
    assert result._repr_html_().count("<img") == count


def test_saving_after_showing_saves_the_figure_that_was_shown(client):
    code = "import matplotlib.pyplot as plt; plt.plot([1, 2]); plt.show(); plt.savefig('a.png', bbox_inches='tight')"
    result = client.run(code)
    assert result.images == [result.files["a.png"]]


def test_a_session_can_turn_to_plotting_in_a_later_step(client):
    with client.session() as session:
        session.run("import pandas as pd; frame = pd.read_csv('rows.csv')", files={"rows.csv": "a,b\n1,2\n3,4\n"})
        result = session.run("frame.plot(x='a').figure.savefig('chart.png')")
        assert (len(result.images), list(result.files), result.stderr) == (1, ["chart.png"], "")
        assert session.run("1").images == []


def test_the_client_can_tell_which_packages_there_are(client):
    assert client.packages()["pandas"] == client.run("import pandas; pandas.__version__").value


def test_a_library_that_is_already_there_needs_no_permission(client):
    assert client.run("import numpy, json; 1", libraries=["numpy>=1", "json"]).value == 1
