import numpy as np
import pandas as pd
import pytest
from helpers import CUBE

import homm
from homm.domains.polynomials import (
    HELD_OUT_MAPPINGS,
    QUESTIONS,
    TERMS,
    TRAINED_MAPPINGS,
    evaluate,
    sample_polynomials,
)
from homm.experiments.polynomials.sources import read_sources


def polynomial(**terms):
    return np.array([[terms.get("one" if term == "1" else term, 0.0) for term in TERMS]])


def test_evaluation():
    x = np.array([[1.0, 2, 3, 4]])
    assert evaluate(polynomial(one=1, x1=2, x0x3=-1, x2x2=0.5), x) == 1 + 4 - 4 + 4.5


def test_the_mappings_are_the_papers():
    assert (len(TRAINED_MAPPINGS), len(HELD_OUT_MAPPINGS)) == (20, 16)
    assert len({name for name in TRAINED_MAPPINGS | HELD_OUT_MAPPINGS if name.startswith("permute")}) == 24
    assert {"add 2", "multiply -2", "permute x0 x1 x2 x3"} <= set(HELD_OUT_MAPPINGS)


@pytest.mark.parametrize(("phrase", "transform"), (TRAINED_MAPPINGS | HELD_OUT_MAPPINGS).items())
def test_a_mapping_does_what_its_phrase_says(phrase, transform, rng):
    sources = sample_polynomials(50, rng)
    verb, *words = phrase.split()
    values = evaluate(sources, CUBE)
    if verb == "permute":
        expected = evaluate(sources, CUBE[:, [int(word[1]) for word in words]])
    elif verb == "square":
        expected = np.where(sources[:, 5:].any(axis=1, keepdims=True), np.nan, values**2)
    else:
        expected = values + float(words[0]) if verb == "add" else values * float(words[0])
    np.testing.assert_allclose(evaluate(transform(sources), CUBE), expected, atol=1e-9)


def test_questions():
    answers = {phrase: bool(ask(polynomial(x0x2=1.5))[0]) for phrase, ask in QUESTIONS.items()}
    assert [phrase for phrase, yes in answers.items() if yes] == ["is x0 relevant", "is x2 relevant"]
    assert QUESTIONS["is constant"](polynomial(one=2))[0]


def test_points_have_one_to_four_coordinates_that_are_not_zero(rng):
    counts = np.count_nonzero(homm.Polynomials().inputs(20_000, rng), axis=1)
    np.testing.assert_allclose(np.bincount(counts) / 20_000, [0, 0.25, 0.25, 0.25, 0.25], atol=0.015)


def test_the_sampler_matches_the_reference(data, rng):
    def statistics(coefficients):
        used = coefficients != 0
        relevant = sum(QUESTIONS[f"is x{variable} relevant"](coefficients) for variable in range(4))
        return np.column_stack(
            [
                used,
                used.sum(axis=1),
                ~used[:, 5:].any(axis=1),
                relevant[:, None] == np.arange(5),
                (coefficients**2).sum(axis=1),
            ]
        )

    reference = statistics(pd.read_csv(data / "reference/paper_polynomials.csv")[TERMS].to_numpy())
    ours = statistics(sample_polynomials(100_000, rng))
    standard_errors = ours.std(axis=0) / np.sqrt(len(reference))
    assert np.all(np.abs(reference.mean(axis=0) - ours.mean(axis=0)) < 3.5 * standard_errors)


def test_the_domain_takes_the_reference_sources(data):
    sources, held_out = read_sources(data / "reference/paper_polynomials.csv", seed=3)
    assert (len(sources), len(held_out)) == (60, 40)
    tasks = homm.Polynomials(sources, held_out).curriculum().tasks
    np.testing.assert_array_equal(tasks[:60], sources)
    assert 1200 < len(tasks) < 1260


def test_sources_of_the_wrong_shape_are_refused():
    with pytest.raises(homm.HommError, match=r"shape \(polynomials, 15\).*got shape \(3, 4\)"):
        homm.Polynomials(np.ones((3, 4)))
