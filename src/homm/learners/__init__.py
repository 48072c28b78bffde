"""Meta-learners. Learners know no domain."""
