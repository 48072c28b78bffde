"""Classifying folders of images from a few examples."""
