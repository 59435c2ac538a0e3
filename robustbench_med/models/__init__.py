"""Classifiers, their networks, and the checkpoints that store them."""
