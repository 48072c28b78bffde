import numpy as np
import pytest
from helpers import error, fresh

import homm
from homm.domains.polynomials import add, multiply, permute


@pytest.mark.parametrize(
    ("phrase", "transform"),
    [
        ("add 2", lambda p: add(p, 2)),
        ("add -1.5", lambda p: add(p, -1.5)),
        ("multiply -2", lambda p: multiply(p, -2)),
        ("permute x1 x0 x2 x3", lambda p: permute(p, "1023")),
    ],
)
def test_phrases_are_understood(model, rng, phrase, transform):
    polynomials, tasks = fresh(model, 40, rng)
    truth = transform(polynomials)
    assert error(model.mapping(phrase)(tasks), truth) < 0.1 * error(tasks, truth)


@pytest.mark.parametrize(
    "spellings",
    [
        ["add 2", "  ADD   2 ", "Add\t+2.0", "add2", "add 2e0"],
        ["add -2", "add − 2", "add-2"],
        ["permute x1 x0 x2 x3", "Permute X1X0  X2 X3"],
    ],
)
def test_case_and_spacing_do_not_matter(any_model, spellings):
    for spelling in spellings[1:]:
        np.testing.assert_array_equal(any_model.mapping(spelling).embedding, any_model.mapping(spellings[0]).embedding)


@pytest.mark.parametrize(
    ("phrase", "message"),
    [
        ("subtract 2", "Unknown word 'subtract'.*add, constant"),
        ("add 2 please", "Unknown word 'please'"),
        ("addition 2", "Unknown word 'addition'"),
        ("add nan", "Unknown word 'nan'"),
        ("permute x0 x1 x2 x7", "Unknown word 'x7'"),
        ("add", "not a mapping.*add <number>"),
        ("add 1 2", "not a mapping"),
        ("add x0", "not a mapping"),
        ("is constant", "not a mapping"),
        ("permute x0 x0 x1 x2", "repeats a word"),
        ("add 1e999", "too large"),
        (" ", "empty"),
    ],
)
def test_what_cannot_be_read_is_refused(model, phrase, message):
    with pytest.raises(homm.HommError, match=message):
        model.mapping(phrase)


def test_a_model_without_language_says_so():
    model = homm.train("polynomials", steps=0, language=False, progress=False)
    with pytest.raises(homm.HommError, match="trained without language"):
        model.mapping("add 2")
