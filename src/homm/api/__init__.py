"""What users hold: models, tasks and mappings, in their own units."""
