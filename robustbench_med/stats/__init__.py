"""Resampling, confidence intervals, paired tests and corrections, as functions of arrays."""
