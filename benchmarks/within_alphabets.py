"""Scores a run on 20-way 1-shot episodes, each drawn within one of Omniglot's evaluation alphabets.

homm images fit images_background.zip --rotations --out RUN
python benchmarks/within_alphabets.py RUN images_evaluation.zip
"""

import sys

import numpy as np
import torch

import homm
from homm.data.episodes import Episodes, Rows
from homm.data.sampling import distinct, draw
from homm.models.scoring import accuracies, guesses, margin

DRAWERS = 20
model = homm.load(sys.argv[1])
drawings = homm.images(sys.argv[2], size=model.spec.signature.shape[-1])
features, rng = model.embed(drawings.x), np.random.default_rng(0)
episodes = draw(drawings, 4000, 20, 1, 1, rng, within=True)
# A character's files are in the order of its drawers.
drawers = torch.from_numpy(distinct(np.full(len(episodes), DRAWERS), 2, rng))
sides = episodes.examples, episodes.queries
paired = Episodes(*(Rows(rows.x - rows.x % DRAWERS + drawers[:, [side]], rows.y) for side, rows in enumerate(sides)))
print(f"{model.record.seconds:.0f} s of training")
for name, own in (("any drawings", episodes), ("examples by one drawer and queries by another", paired)):
    scores = accuracies(guesses(model.learner, features, own), own)
    print(f"{name}: error {100 - scores.mean():.2f} ± {margin(scores):.2f}%")
