"""What users hold: models, tasks and mappings, and `train`, `load` and `build`, which make them."""
