"""The few-shot benchmarks."""
