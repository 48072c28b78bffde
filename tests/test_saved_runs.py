"""Runs that a release saved still open, and give the answers that they gave then."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch

import homm
from homm.learners.names import LEARNERS

SAVED = Path(__file__).parent / "saved"


def wavy(*shape):
    """Inputs that no random number generator can change."""
    return np.sin(np.arange(np.prod(shape)) ** 2.0).reshape(shape)


def answers(run):
    model, kind = homm.load(run), run.name.split("-")[0]
    if kind == "table":
        return model.fill().prediction.to_numpy()[::7]
    if kind == "policy":
        return model.learner(torch.tensor(wavy(1, 4, 11)).float()).detach().numpy()
    if kind == "optimiser":
        (weights := torch.tensor(wavy(6))).grad = torch.tensor(wavy(6))
        model.optimiser([weights]).step()
        return weights.numpy()
    if kind == "polynomials":
        x = wavy(20, 4)
        tasks = (
            model.adapt(x, x[:, 0]),
            model.mapping("add 3")(model.store["line"]),
            model.store["shift"](model.store["line"]),
        )
    elif kind == "cards":
        x = np.array([[0, 1, 3, 0], [2, 1, 2, 1], [1, 0, 0, 0]])
        tasks = (model.adapt(x, [1, -2, 0], actions=[1, 2, 0]),)
    elif kind == "regression":
        x = wavy(5, 1)
        tasks = (model.adapt(x, x**2),)
    else:
        x = np.abs(wavy(4, *model.spec.signature.shape))
        tasks = (model.adapt(x[:3], ["a", "b", "a"]),)
    if (task := run.with_suffix(".safetensors")).exists():
        tasks += (model.load_task(task),)
    return np.array([own.predict_proba(x) if kind in ("images", "rows") else own.predict(x[:3]) for own in tasks])


@pytest.mark.parametrize(
    "run", sorted(path.parent for path in SAVED.glob("*/*/settings.json")), ids=lambda run: run.name
)
def test_a_saved_run_gives_its_old_answers(run):
    expected = json.loads((run.parent / "answers.json").read_text())[run.name]
    np.testing.assert_allclose(answers(run), expected, rtol=2e-3, atol=2e-3)


def test_every_learner_has_a_saved_run():
    saved = {json.loads(path.read_text())["learner"] for path in SAVED.glob("*/*/settings.json")}
    assert saved == {*LEARNERS, "rl2", "optimiser"}
