"""The card-game experiment (sections 5 and 6 of the paper)."""
