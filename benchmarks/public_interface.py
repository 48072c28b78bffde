"""Accuracy and speed of a saved polynomial model through the public interface alone.

python benchmarks/public_interface.py RUN [RUN ...]

The polynomials are fresh, and the points are uniform on the whole cube, unlike those of training.
"""

import sys
import timeit

import numpy as np
import pandas as pd

import homm
from homm.domains.polynomials import HELD_OUT_MAPPINGS, TRAINED_MAPPINGS, evaluate, sample_polynomials

rng = np.random.default_rng(2024)
QUERIES = rng.uniform(-1, 1, (1024, 4))


def data(polynomials, count):
    inputs = rng.uniform(-1, 1, (len(polynomials), count, 4))
    return [(x, evaluate(polynomial[None], x)[0]) for polynomial, x in zip(polynomials, inputs, strict=True)]


def errors(tasks, truth):
    return np.mean((tasks.predict(QUERIES) - evaluate(truth, QUERIES)) ** 2, axis=1)


def accuracy(model, count):
    shown, scored = sample_polynomials(60, rng), sample_polynomials(200, rng)
    sources, tasks = model.adapt_many(data(shown, count)), model.adapt_many(data(scored, count))
    results = {"basic": errors(tasks, scored).mean()}
    for name, mappings in (("trained mappings", TRAINED_MAPPINGS), ("held-out mappings", HELD_OUT_MAPPINGS)):
        pairs = []
        for transform in mappings.values():
            given, asked = (np.flatnonzero(~np.isnan(transform(part)).any(axis=1)) for part in (shown, scored))
            targets = model.adapt_many(data(transform(shown)[given], count))
            mapping = model.mapping(zip(sources[given], targets, strict=True))
            pairs.append(errors(mapping(tasks[asked]), transform(scored)[asked]))
        results[name] = np.concatenate(pairs).mean()
    return results


def milliseconds(call, repeats):
    return 1e3 * np.median(timeit.repeat(call, number=1, repeat=repeats))


models = [homm.load(path) for path in sys.argv[1:]]
for count in (50, 1024):
    means = pd.DataFrame([accuracy(model, count) for model in models]).mean()
    print(f"mean squared error from {count} examples:", ", ".join(f"{k} {v:.3g}" for k, v in means.items()))

model, many = models[0], data(sample_polynomials(1000, rng), 50)
shift, queries = model.mapping("add 2"), rng.uniform(-1, 1, (1000, 50, 4))
one = milliseconds(lambda: shift(model.adapt(*many[0])).predict(queries[0]), 300)
batch = milliseconds(lambda: shift(model.adapt_many(many)).predict(queries), 7) / 1000
print(f"adapt, map and predict (50 examples, 50 queries): {one:.2f} ms alone, {batch:.3f} ms a task in 1,000")
