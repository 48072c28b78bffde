"""The polynomial experiment (sections 4 and 6 of the paper)."""
