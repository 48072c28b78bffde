import re
from pathlib import Path

import numpy as np
import pytest

import homm

ROOT = Path(__file__).parent.parent


def python_of(page):
    return "\n".join(re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), flags=re.DOTALL))


def test_the_tutorial(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    exec(python_of("docs/new-domain.md"), names)
    model, x = homm.load("runs/waves"), names["x"]
    waves = model.adapt_many((x, amplitude * np.sin(x + 1)) for amplitude in (0.8, 3))
    assert model.classify(waves, "is loud").tolist() == [False, True]


@pytest.mark.parametrize("page", ["README.md", "docs/using-a-model.md"])
def test_snippets_on_a_trained_model(page, model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model.save("runs/polynomials")
    names = {}
    exec(python_of(page), names)
    assert isinstance(names["task"], homm.Task)


def test_links_lead_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text(encoding="utf-8")):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"


def test_the_table_walk_through(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (lines,) = re.findall(r"```sh\n(.*?)```", (ROOT / "docs/tables.md").read_text(encoding="utf-8"), flags=re.DOTALL)
    assert [command(*line.split()[1:])[0] for line in lines.splitlines()] == [0, 0, 0, 0]
    assert "Synthetic shop" in Path("holes.csv").read_text(encoding="utf-8")
    names = {}
    exec(python_of("docs/tables.md"), names)
    answers = names["answers"]
    assert len(answers) and (answers.prediction - answers.visitors).abs().mean() < 4
