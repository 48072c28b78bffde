"""The run folder: what a trained model looks like on disk."""
