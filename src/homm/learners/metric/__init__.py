"""Metric-based learners: a query is compared with the examples."""
