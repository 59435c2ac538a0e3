"""Metrics, each declared once. Importing a family's module registers its metrics."""

from robustbench_med.metrics import classification, confidence, decisions, multi_label, risks, segmentation
from robustbench_med.metrics.registry import METRICS, Metric, MetricInfo, metric
from robustbench_med.metrics.sample import DEFAULT_BINS, Sample
from robustbench_med.metrics.scoring import score

__all__ = [
    "DEFAULT_BINS",
    "METRICS",
    "Metric",
    "MetricInfo",
    "Sample",
    "classification",
    "confidence",
    "decisions",
    "metric",
    "multi_label",
    "risks",
    "score",
    "segmentation",
]
