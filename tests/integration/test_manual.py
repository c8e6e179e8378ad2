"""The manual as it is printed: its Python examples run, and its links resolve."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
EXPECTED_OUTPUT = {"python-api.md": "Comparison(i=0, j=1, p=0.731"}


def find_examples(page):
    return re.findall(r"```py(?:thon)?\n(.*?)```", page.read_text("utf-8"), re.DOTALL)


def find_anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.slow
@pytest.mark.parametrize("page", list(filter(find_examples, PAGES)), ids=lambda page: page.name)
def test_python_examples_run(page, tiny_model_path, tmp_path, monkeypatch, capsys):
    """Each page runs in order in an empty directory, with a tiny model for the default one."""
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "manual"}
    for example in find_examples(page):
        exec(example.replace("HuggingFaceTB/SmolLM2-135M-Instruct", tiny_model_path()), namespace)
    assert EXPECTED_OUTPUT.get(page.name, "") in capsys.readouterr().out


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    for target in re.findall(r"\]\((?!https?:)([^)\s]+)\)", page.read_text("utf-8")):
        name, _, anchor = target.partition("#")
        path = page.parent / name if name else page
        assert path.exists() and (not anchor or anchor in find_anchors(path)), target
