"""Families of tasks, and the relations between them. Domains know no learner."""
