import json
import re
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch

import homm
from homm.domains.polynomials import TERMS
from homm.experiments.polynomials import scores
from homm.experiments.summary import summarise


def summary(folder):
    return json.loads((folder / "results.json").read_text())["summary"]


def figures(folder):
    page = (folder / "report.html").read_text()
    assert not re.search(r'(src|href)="(?!data:)', page)
    return re.findall(r'<img alt="([^"]*)"', page)


@pytest.fixture
def sources(tmp_path, rng):
    rows = pd.DataFrame(rng.normal(size=(24, 15)), columns=TERMS)
    rows.iloc[::2, 5:] = 0
    rows.assign(seed=[4] * 12 + [5] * 12, split=(["trained"] * 8 + ["Held out"] * 4) * 2).to_csv(
        tmp_path / "sources.csv", index=False
    )
    return tmp_path / "sources.csv"


def test_polynomials(command, tmp_path, sources):
    out = tmp_path / "run"
    arguments = (
        "reproduce",
        "polynomials",
        "--seed",
        4,
        "--data",
        sources,
        "--set",
        "steps=20",
        "--out",
        out,
    )
    code, printed = command(*arguments)
    assert code == 0
    assert "1.72" in printed and str(out / "report.html") in printed
    assert set(summary(out)["errors"]) == {
        "From examples",
        "From language",
        "Untrained network",
        "Predicting zero",
        "Source unmapped",
    }
    assert len(figures(out)) == 6
    assert homm.load(out).spec.seed == 4
    code, printed = command(*arguments)
    assert code == 1 and "already exists" in printed


def test_a_seed_without_sources_is_refused_before_training(command, tmp_path, sources):
    code, printed = command(
        "reproduce", "polynomials", "--seed", 5, "--seeds", 2, "--data", sources, "--out", tmp_path / "run"
    )
    assert code == 1 and "0 held-out polynomials for seed 6" in printed


def test_cards_over_seeds(command, tmp_path):
    out = tmp_path / "run"
    assert command("reproduce", "cards", "--holdout", "random", "--seeds", 2, "--set", "steps=10", "--out", out)[0] == 0
    cell = summary(out)["mappings"]["From language"]["Losers, trained → held out"]
    assert cell["low"] < cell["mean"] < cell["high"]
    assert len(summary(out)["four ways"]["homm"]) == 4
    assert "Embeddings" in figures(out)
    with pytest.raises(homm.HommError, match=r"several models.*seed-0"):
        homm.load(out)
    assert homm.load(out / "seed-1").spec.seed == 1


def test_continual(command, tmp_path, monkeypatch):
    monkeypatch.setattr("homm.experiments.continual.RATES", np.array([0.01, 0.1]))
    out = tmp_path / "run"
    assert command("reproduce", "continual", "--set", "steps=150", "--out", out)[0] == 0
    assert summary(out)["interference"]["homm"]["Largest change"]["mean"] == 0
    assert summary(out)["cumulative loss"]["SGD"]["Centroid ÷ meta-mapped"]["mean"] > 2
    assert len(homm.load(out).store) == 30


def test_ablations(command, tmp_path, monkeypatch):
    monkeypatch.setattr("homm.experiments.ablations.Polynomials", lambda seed: homm.Polynomials(6, 3, seed=11))
    out = tmp_path / "run"
    assert command("reproduce", "ablations", "--seeds", 1, "--set", "steps=5", "--out", out)[0] == 0
    errors = [cells["Held-out mapping, held-out task"]["mean"] for cells in summary(out)["errors"].values()]
    assert len(set(errors)) == 6
    assert len(figures(out)) == 3


def test_the_scored_pair_and_held_out_sources_are_never_examples(model, rng, monkeypatch):
    """Each mapping is replaced by the sum of its example sources, which tells which ones it was shown."""
    domain, calls = homm.Polynomials(np.pad(rng.normal(size=(5, 5)), ((0, 0), (0, 10))), np.eye(15)[:3]), []
    latent = model.spec.settings.latent

    def transform(mapping, tasks):
        if mapping.ndim == 2:
            calls.append((mapping, tasks[:, 0]))
        return tasks

    monkeypatch.setattr(
        model.learner, "infer_mapping", lambda sources, targets, mask: (sources * mask[..., None]).sum(1)
    )
    monkeypatch.setattr(model.learner, "apply_mapping", transform)
    scores.pair_errors(model, domain, rng, examples=50)
    assert len(calls) == 36
    for shown, scored in calls:
        left_out = torch.cat([scored[:5], scored.new_zeros(3, latent)])
        torch.testing.assert_close(shown, scored[:5].sum(0) - left_out, atol=1e-4, rtol=1e-4)


def test_intervals_are_the_bootstraps():
    values = np.random.default_rng(0).normal(3, 1, 100)
    mean, low, high = summarise([{"method": {"cell": value}} for value in values])["method"]["cell"]
    assert mean == pytest.approx(values.mean())
    assert high - low == pytest.approx(2 * 1.96 * values.std() / 10, rel=0.1)


def test_help_does_not_import_pytorch():
    script = (
        "import sys; from homm.cli.main import app; app(['--help'], standalone_mode=False); print(sorted(sys.modules))"
    )
    printed = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert "reproduce" in printed and "'torch'" not in printed
