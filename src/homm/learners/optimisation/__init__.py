"""Optimisation-based learners: the examples change some weights."""
