"""Metrics: pure functions of probabilities and labels."""

from robustbench_med.metrics import classification, confidence
from robustbench_med.metrics.registry import DEFAULT_BINS, METRICS, Sample, headline_kappa
from robustbench_med.metrics.scoring import score

__all__ = ["DEFAULT_BINS", "METRICS", "Sample", "classification", "confidence", "headline_kappa", "score"]
