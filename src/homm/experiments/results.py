"""The parts of a benchmark's results.json, which `homm compare` reads back."""

from __future__ import annotations

import math

from homm.experiments.summary import MeanInterval

SCORES, MARGINS, TIMES = "scores", "margins", "times"
TRAINING, ADAPTING = "Training (s)", "Adapting and predicting (ms)"


def with_margin(score: MeanInterval, margin: float) -> str:
    """To two decimals, or for a small score to the margin's second digit."""
    digits = max(2, 1 - math.floor(math.log10(margin))) if 0 < margin < math.inf and score.mean < 1 else 2
    over_seeds = f" ({score.low:.{digits}f}–{score.high:.{digits}f})" if score.low < score.high else ""
    return f"{score.mean:.{digits}f} ± {margin:.{digits}f}{over_seeds}"
