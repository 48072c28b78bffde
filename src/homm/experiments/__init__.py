"""The paper's experiments: which data, which learner, which scores."""
