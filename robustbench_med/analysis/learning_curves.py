"""Finds the methods that differ in nothing but their share of the training images."""

import re
from collections import Counter, defaultdict

from robustbench_med.analysis.results import Results
from robustbench_med.core.storage import digest

TRAIN_FRACTION = "train_fraction"
LearningCurve = list[tuple[float, str]]  # each share with the method that has it, from the smallest


def learning_curves(results: Results) -> dict[str, LearningCurve]:
    """Each recipe that was trained on two or more shares of the training images, by a name for its curve."""
    by_recipe: dict[str, dict[float, str]] = defaultdict(dict)
    for method, (model, *_) in results.methods.items():
        if model.settings:
            recipe = digest({key: value for key, value in model.settings.items() if key != TRAIN_FRACTION})
            by_recipe[recipe].setdefault(model.settings.get(TRAIN_FRACTION, 1.0), method)
    curves = [sorted(methods.items()) for methods in by_recipe.values() if len(methods) > 1]
    fullest = [curve[-1][1] for curve in curves]
    names = [re.sub(rf" {TRAIN_FRACTION}=[0-9.e-]+", "", method) for method in fullest]
    uses = Counter(names)
    return {
        name if uses[name] == 1 else method: curve
        for name, method, curve in zip(names, fullest, curves, strict=True)
    }
