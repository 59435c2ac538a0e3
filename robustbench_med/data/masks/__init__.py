"""Masks: finding their files, reading their values, and fitting them as their images are fitted."""
