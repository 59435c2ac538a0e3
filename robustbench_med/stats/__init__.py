"""Figures derived from stored predictions."""
