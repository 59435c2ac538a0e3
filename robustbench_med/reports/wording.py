"""The sentences that the tables and the page share: what figures rest on, and what means are over."""

from collections.abc import Sequence

from robustbench_med.analysis.means import Mean
from robustbench_med.analysis.results import Results
from robustbench_med.core.conditions import SWEEP
from robustbench_med.core.errors import listing
from robustbench_med.runs.seen import is_seen, relatives

_KINDS = {"mean": "corruption", "mean-unseen": "unseen corruptions", "mean-seen": "seen corruptions"}


def basis(results: Results) -> str:
    """What the figures rest on."""
    facts = results.basis
    split = facts.split or "not given"
    if facts.split_by == "image":
        split += ", made by image, so lesions and patients may leak"
    name = "Synthetic images" if facts.dataset == "synthetic" else facts.dataset or "Imported predictions"
    sentences = [f"{name}; split: {split}; n = {facts.n:,}; {_seeds(results)}; ECE with {facts.bins} bins."]
    if facts.split == "val":
        sentences.append(
            "Epochs were picked and any calibration was fitted on these images, which flatters both."
        )
    return " ".join([*sentences, *results.caveats])


def _seeds(results: Results) -> str:
    seeds = {
        tuple(sorted(m.seed for m in models if m.seed is not None)) for models in results.methods.values()
    }
    if len(seeds) > 1:
        return "seeds: " + listing(
            (f"{len(models)} for {name}" for name, models in results.methods.items()), 20
        )
    numbers = seeds.pop()
    return (
        f"{'seeds' if len(numbers) > 1 else 'seed'} {listing(numbers, 20)}" if numbers else "seeds not given"
    )


def seen_notes(results: Results) -> list[str]:
    """For each method that has seen corruptions, which, and what is akin to them."""
    notes = []
    for method, models in results.methods.items():
        if seen := models[0].seen_corruptions:
            notes.append(f"{method} saw {listing(seen, 20)} in training or calibration.")
            if akin := [c for c in results.corruptions if relatives(c, seen) and not is_seen(c, seen)]:
                notes.append(
                    f"That includes a relative of {listing(akin, 20)}, so there unseen is a mild test."
                )
    if any(map(results.seen_by, results.corruptions)):
        notes.append("‡ marks a corruption that the method has seen: a gain there is not robustness.")
    return notes


def under(mean: Mean) -> str:
    """A mean's scope, as in "under unseen corruptions (dermamnist)"."""
    if mean.benchmark == SWEEP:
        return "under the Gaussian sweep"
    return f"under {_KINDS[mean.kind]}" + (f" ({mean.benchmark})" if mean.benchmark else "")


def what_means_are_over(results: Results, means: Sequence[Mean]) -> list[str]:
    """A sentence for each mean that names its conditions, and one for those that are in none."""
    sentences = []
    for mean in means:
        by_severities: dict[str, list[str]] = {}
        for name, conditions in mean.by_corruption.items():
            severities = listing((f"{each.severity:g}" for each in conditions), 20)
            by_severities.setdefault(severities, []).append(name.rpartition("/")[2])
        parts = [f"{listing(names, 25)} at {severities}" for severities, names in by_severities.items()]
        sentences.append(f"The mean {under(mean)} is over {'; '.join(parts)}.")
    if unshared := [
        each for each in results.conditions if each not in results.shared_conditions and not each.is_clean
    ]:
        sentences.append(f"Not every model has {listing(unshared, 6)}, so no mean includes that.")
    if SWEEP in results.corruptions and all(mean.benchmark != SWEEP for mean in means):
        sentences.append("The Gaussian sweep is in no mean.")
    return sentences
