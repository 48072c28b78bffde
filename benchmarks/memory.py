"""Peak memory as training goes on for 5,000 steps.

python benchmarks/memory.py homm | maml | maml-images
"""

import resource
import sys

import numpy as np

import homm
from homm.training import loop

STEPS = 5000
pixels = np.random.default_rng(0).integers(255, size=(400, 16, 16), dtype=np.uint8)
TRAININGS = {
    "homm": lambda: homm.train("polynomials", steps=STEPS, progress=False),
    "maml": lambda: homm.train("sinusoids", "maml", steps=STEPS, progress=False),
    "maml-images": lambda: homm.train(
        homm.images(pixels, np.arange(400) % 40, size=16),
        "maml",
        steps=STEPS,
        backbone_steps=0,
        width=16,
        tasks_per_step=4,
        progress=False,
    ),
}
take_step, peaks = loop.take_step, []


def watched(*arguments):
    peaks.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)
    return take_step(*arguments)


loop.take_step = watched
TRAININGS[sys.argv[1]]()
print(sys.argv[1], ", ".join(f"{peaks[step - 1]:.0f} MB at step {step}" for step in range(1000, STEPS + 1, 1000)))
sys.exit(peaks[-1] > 1.05 * peaks[999])
