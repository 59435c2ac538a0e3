"""Every metric, each declared once and known by its task and its name.

Start with `registry`, which says how a metric is declared, and `classification`, which has the plainest.

| Module           | Metrics                                                                  |
|------------------|--------------------------------------------------------------------------|
| `classification` | accuracy, recall, F1, kappa, AUROC                                       |
| `confidence`     | ECE and its relatives, NLL, the Brier score                              |
| `selective`      | AURC and AUGRC: whether the confidence tells the errors                  |
| `decisions`      | at a threshold: sensitivity, specificity, PPV, NPV, net benefit          |
| `shift`          | whether confidence tells corrupted images from clean ones                |
| `custom`         | users' own, by `register_metric`                                         |
| `risks`          | of one class's risk: average precision, calibration slope and intercept  |
| `multi_label`    | some of the above, for each finding and as means over the findings       |
| `ranking`        | of scores that are no probabilities: AUROC and average precision         |
| `segmentation`   | Dice, IoU, HD95, surface Dice, lesions, and the calibration of pixels    |
| `answers`        | the share of the cases that get an answer                                |
| `prediction_sets`| of conformal sets: their coverage and their size                         |

Importing a module declares its metrics, and results list them in that order. `scoring` computes them.

In shapes, N is the number of images and C that of classes. R is the number of rows of a sum: one for the test
set itself, and then one for each bootstrap resample.
"""

from robustbench_med.metrics import (
    answers,
    classification,
    confidence,
    decisions,
    multi_label,
    prediction_sets,
    ranking,
    risks,
    segmentation,
    selective,
    shift,
)
from robustbench_med.metrics.registry import (
    Metric,
    MetricInfo,
    all_metrics,
    declared_for,
    is_metric_key,
    meaning_of,
    metric,
    metric_named,
    metric_names,
)
from robustbench_med.metrics.sample import DEFAULT_BINS, Sample
from robustbench_med.metrics.scoring import score

__all__ = [
    "DEFAULT_BINS",
    "Metric",
    "MetricInfo",
    "Sample",
    "all_metrics",
    "answers",
    "classification",
    "confidence",
    "decisions",
    "declared_for",
    "is_metric_key",
    "meaning_of",
    "metric",
    "metric_named",
    "metric_names",
    "multi_label",
    "prediction_sets",
    "ranking",
    "risks",
    "score",
    "segmentation",
    "selective",
    "shift",
]
