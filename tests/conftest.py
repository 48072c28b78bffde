import os
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings

import homm
from homm.cli.main import main

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data():
    if "HOMM_DATA" not in os.environ:
        pytest.skip("HOMM_DATA does not name the folder of reference data")
    return Path(os.environ["HOMM_DATA"])


@pytest.fixture
def rng():
    return np.random.default_rng(7)


@pytest.fixture(scope="session")
def model():
    """A short run of the default preset on polynomials."""
    return homm.train(homm.Polynomials(seed=11), seed=11, steps=700, progress=False)


@pytest.fixture(scope="session")
def pooled_model():
    return homm.train(homm.Polynomials(12, seed=11), preset="compact", steps=150, progress=False)


@pytest.fixture(scope="session", params=["model", "pooled_model"])
def any_model(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="session")
def card_model():
    return homm.train(homm.Cards(), seed=11, steps=300, progress=False)


@pytest.fixture
def command(capsys):
    """Runs `homm ...`, and gives its exit code and everything it printed."""

    def run(*arguments):
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        printed = capsys.readouterr()
        return stop.value.code, printed.out + printed.err

    return run
