"""The docs' snippets run, their links lead somewhere, and the examples work."""

import os
import re
import subprocess
import sys

import pytest
from support.docs import PAGES, ROOT, blocks
from support.frameworks import OFFLINE
from support.scripted_model import ScriptedModel


def output_of(program, **environment):
    done = subprocess.run(
        [sys.executable, program], capture_output=True, text=True, env=os.environ | environment, input=""
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")])
def test_a_pages_snippets_run_in_order(page, tmp_path):
    (tmp_path / "page.py").write_text("\n".join(blocks(page, "python")))
    with ScriptedModel(default="```python\nprint(42)\n```") as model:
        output_of("page.py", OPENAI_BASE_URL=model.base_url, OPENAI_API_KEY="unused", XDG_DATA_HOME=tmp_path, **OFFLINE)


def anchors(page):
    headings = re.findall(r"^#+ (.+)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", PAGES[page].read_text(), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = PAGES[page].parent / path if path else PAGES[page]
        assert target.exists()
        assert not anchor or anchor in anchors(target)


def test_the_readme_links_every_page():
    readme = PAGES["README.md"].read_text()
    assert [page for page in PAGES if f"(docs/{page})" not in readme] == ["README.md"]


def test_the_demo_shows_its_script_calls_and_answer():
    output = output_of(ROOT / "examples/demo.py")
    assert "tools['track_parcel'].map" in output
    assert "50 x track_parcel" in output
    assert '{"open": 50, "late": 14, "late_value": 1500, "worst_region": "north"}' in output


def test_the_analysis_prints_the_top_three_of_each_model_and_saves_a_chart(tmp_path):
    output = output_of(ROOT / "examples/analysis.py")
    assert re.findall(r"r\d\d", output) == ["r13", "r12", "r14", "r03", "r04", "r02", "r16", "r09", "r08"]
    assert (tmp_path / "analysis/chart.png").read_bytes().startswith(b"\x89PNG")
