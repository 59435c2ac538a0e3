"""Builds the networks that a checkpoint can describe."""
