"""Code that was written for a notebook works, or is told what would."""

import pytest

from codemode import Limits

PNG = b"\x89PNG"


def needing(client, package):
    if package not in client.packages():
        pytest.skip(f"this executor has no {package}")


def test_magics_that_only_set_a_notebook_up_are_skipped(client):
    code = (
        "%%time\n%matplotlib inline\nif True:\n    %time n = 7\ntext = '''\n%kept\n!too'''\nprint(n\n% 4, text)\n1 / 0"
    )
    result = client.run(code)
    assert (result.stdout, result.error.line) == ("3 \n%kept\n!too\n", 10)


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("!pip install x", "`libraries`"),
        ("%pip install -q x", "`libraries`"),
        ("pip install x", "`libraries`"),
        ("!python -m pip install x", "`libraries`"),
        ("names = !ls", "no shell"),
        ("%cd /tmp", "%cd is a notebook's command"),
    ],
)
def test_other_magics_are_rejected_with_advice(client, line, advice):
    result = client.run(f"print(1)\n{line}")
    assert (result.status, result.error.line, result.stdout) == ("rejected", 2, "")
    assert advice in result.text


def test_a_missing_package_is_told_how_packages_come(client):
    assert "`libraries`" in client.run("import no_such_package").text


@pytest.mark.parametrize(
    "code",
    [
        "open('/mnt/data/out.csv', 'w')",
        "import os; os.makedirs('/mnt/data/charts')",
        "import pandas as pd; pd.DataFrame().to_csv('/mnt/data/out.csv')",
        "import sqlite3; sqlite3.connect('/mnt/data/out.db')",
        "open('/tmp/out.csv', 'w')",
    ],
)
def test_a_path_of_another_sandbox_is_told_of_the_working_directory(client, code):
    assert "working directory" in client.run(code).error.message


def test_that_advice_names_the_files_and_is_kept_for_paths_outside(client):
    assert "It holds 'sales.csv'" in client.run("open('/mnt/data/sales.csv')", files={"sales.csv": ""}).text
    assert "working directory" not in client.run("import os; open(os.path.abspath('missing'))").text


def test_display_prints_a_table_and_draws_a_figure(client):
    code = "import pandas as pd, matplotlib.pyplot as plt\nframe = pd.DataFrame({'a': [7]})\n"
    result = client.run(code + "display(frame, 'hi'); display(frame.plot())")
    assert (result.stdout, result.files) == ("   a\n0  7\n'hi'\n", {})
    assert [image[:4] for image in result.images] == [PNG]


def test_ipythons_display_works_whether_or_not_it_is_installed(client):
    code = """
from IPython.display import HTML, Image, Markdown, display
display(Markdown("# Title"), HTML("<b>é</b>"), Image("a.png"))
"""
    result = client.run(code, files={"a.png": PNG + b"\r\n\x1a\n"})
    assert (result.stdout, result.images) == ("# Title\n", [PNG + b"\r\n\x1a\n"]), result.text
    assert result.files["figure-1.html"].decode().endswith("<b>é</b>")


@pytest.mark.parametrize("ending", ["image.show()", "image", "image.show(); image", "[image.convert('CMYK')]"])
def test_a_pillow_image_comes_back_once(client, ending):
    result = client.run(f"from PIL import Image\nimage = Image.new('RGB', (8, 8))\n{ending}")
    assert [image[:4] for image in result.images] == [PNG], result.text


def test_an_object_is_drawn_by_the_format_that_it_offers(client):
    code = "class Logo:\n    def _repr_svg_(self): return '<svg/>'\nimport os; os.mkdir('a'); os.chdir('a')\nLogo()"
    assert client.run(code, files={"figure-1.svg": "theirs"}).files == {"figure-2.svg": b"<svg/>"}


def test_an_object_that_fails_to_draw_itself_is_shown_as_text(client):
    code = "class Graph:\n    def _repr_svg_(self): raise OSError\n    def __repr__(self): return 'a -> b'\n"
    result = client.run(code + "display(Graph()); Graph()")
    assert (result.stdout, result.value) == ("a -> b\n", "a -> b")


def test_a_plotly_figure_becomes_a_page(client):
    needing(client, "plotly")
    with client.session() as session:
        shown = session.run("import plotly.graph_objects as go\nfigure = go.Figure(go.Bar(y=[1234])); figure.show()")
        as_value = session.run("figure")
        older = session.run("from plotly.offline import *; init_notebook_mode(); iplot([go.Bar(y=[1])]); pass")
    assert list(older.files) == ["figure-3.html"], older.text
    assert (list(shown.files), shown.stdout) == (["figure-1.html"], ""), shown.text
    assert as_value.value == "<Figure, returned as figure-2.html>"
    assert b"1234" in as_value.files["figure-2.html"]


def test_missing_glyphs_cost_one_line(client):
    result = client.run("import matplotlib.pyplot as plt; plt.bar(['東京', '大阪'], [1, 2]); plt.tight_layout()")
    assert (len(result.images), result.stderr.count("\n")) == (1, 1)
    assert "'東'" in result.stderr


def test_libraries_see_the_runs_memory_and_cores(client):
    needing(client, "duckdb")
    code = """
import duckdb, os, psutil
asked = "select current_setting('memory_limit'), current_setting('threads')"
connections = [duckdb, duckdb.connect(), duckdb.connect("a.db"), duckdb.connect(database="a.db")]
print(*{each.execute(asked).fetchone() == ("512.0 MiB", os.cpu_count()) for each in connections})
print(duckdb.connect(config={"memory_limit": "100MiB"}).execute(asked).fetchone()[0])
os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), psutil.virtual_memory().total
"""
    result = client.run(code)
    assert (result.stdout, result.value) == ("True\n100.0 MiB\n", (1 << 30, 1 << 30)), result.text


def test_libraries_see_a_views_lower_limit(client):
    code = "import os; os.sysconf('SC_PHYS_PAGES') * os.sysconf('SC_PAGE_SIZE')"
    assert client.with_options(limits=Limits(max_memory_bytes=200 << 20)).run(code).value == 200 << 20
