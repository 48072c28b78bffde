"""Layers and backbones that any learner may use."""
