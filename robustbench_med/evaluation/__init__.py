"""Runs models over conditions."""
