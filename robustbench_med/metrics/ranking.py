"""The metrics of scores that are no probabilities. They are those of findings that need only an order."""

from robustbench_med.metrics import multi_label  # noqa: F401 (it declares the metrics that are taken over)
from robustbench_med.metrics.registry import declared_for, register

for of_findings in declared_for("multi-label"):
    if of_findings.name in ("auroc", "average_precision"):
        register(of_findings.model_copy(update={"tasks": ("ranking",)}))
