"""Networks that turn inputs into features, for the few-shot learners."""
