import numpy as np

from homm.domains.polynomials import evaluate, sample_polynomials

CUBE = np.random.default_rng(99).uniform(-1, 1, (200, 4))


def examples(polynomial, count, rng):
    x = rng.uniform(-1, 1, (count, 4))
    return x, evaluate(polynomial[None], x)[0]


def tasks_of(model, polynomials, rng, count=60):
    return model.adapt_many(examples(polynomial, count, rng) for polynomial in polynomials)


def fresh(model, count, rng):
    """Polynomials that the model has never seen, and their tasks."""
    polynomials = sample_polynomials(count, rng)
    return polynomials, tasks_of(model, polynomials, rng)


def error(tasks, polynomials):
    return np.mean((tasks.predict(CUBE) - evaluate(np.atleast_2d(polynomials), CUBE)) ** 2)
