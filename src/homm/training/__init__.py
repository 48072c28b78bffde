"""The loop that every learner shares, and the batches that feed it."""
