"""Segmentation masks: their files, the classes of their values, and their cache."""
