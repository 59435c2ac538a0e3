"""The sentences that the tables and the page share: what figures rest on, and what means are over."""

from collections.abc import Sequence

from robustbench_med.analysis.analysis import Analysis
from robustbench_med.analysis.means import IMAGENET_C, OTHERS, Mean
from robustbench_med.analysis.rankings import holding
from robustbench_med.analysis.results import Results
from robustbench_med.core.conditions import CLEAN, SWEEP, Condition
from robustbench_med.core.errors import listing
from robustbench_med.metrics.registry import MetricInfo
from robustbench_med.runs.seen import is_seen, relatives

_SHORT_NAMES = {  # for the heads of columns; most are those of ImageNet-C's own tables
    "gaussian_noise": "Gauss.",
    "shot_noise": "Shot",
    "impulse_noise": "Impulse",
    "speckle_noise": "Speckle",
    "defocus_blur": "Defocus",
    "glass_blur": "Glass",
    "motion_blur": "Motion",
    "zoom_blur": "Zoom",
    "gaussian_blur": "Gauss. blur",
    "brightness": "Bright.",
    "brightness_up": "Bright. up",
    "brightness_down": "Bright. down",
    "elastic_transform": "Elastic",
    "pixelate": "Pixel.",
    "jpeg_compression": "JPEG",
}


def capitalised(words: str) -> str:
    return words[:1].upper() + words[1:]


def corruption_title(name: str, *, short: bool = False) -> str:
    """A corruption in plain words. A short title leaves out the MedMNIST-C list that it is from."""
    benchmark, _, own = name.rpartition("/")
    plain = "Gaussian sweep" if own == SWEEP else capitalised(own.replace("_", " ").replace("jpeg", "JPEG"))
    if short:
        return _SHORT_NAMES.get(own, plain)
    return f"{plain} of {benchmark}-C" if benchmark else plain


def condition_title(condition: Condition) -> str:
    if condition.is_clean or condition.is_sweep:
        return "Clean images" if condition.is_clean else condition.title
    return f"{corruption_title(condition.corruption)} {condition.severity:g}"


def spelled_out(metric: MetricInfo) -> str:
    """A metric's name in words, with the abbreviation that tables use where that is not plain from them."""
    plain = metric.family or metric.title.lower() in metric.words.lower()
    return capitalised(metric.words) + ("" if plain else f" ({metric.title})")


def data_name(analysis: Analysis) -> str:
    dataset = analysis.results.basis.dataset
    default = "Synthetic images" if dataset == "synthetic" else dataset or "Imported predictions"
    return analysis.presentation.data_name or default


def basis(analysis: Analysis) -> str:
    """What the figures rest on."""
    facts = analysis.results.basis
    split = (
        f"{facts.split} split"
        if facts.split not in ("", "all")
        else "all images"
        if facts.split
        else "split not given"
    )
    seeds = _seeds(analysis.results)
    return f"{data_name(analysis)}, {split}; n = {facts.n:,}; {seeds}; ECE with {facts.bins} bins."


def cautions(results: Results) -> list[str]:
    """The sentences that must go with any of the figures, however short their caption."""
    sentences = []
    if results.basis.split_by == "image":
        sentences.append("The split is by image, so lesions and patients may leak.")
    if results.basis.split == "val":
        sentences.append("Epochs and calibrations were chosen on these images, which flatters both.")
    return [*sentences, *results.caveats]


def counted(count: int, noun: str) -> str:
    """A number with its noun: 1 seed, 3 seeds."""
    return f"{count} {noun}{'s' if count > 1 else ''}"


def _seeds(results: Results) -> str:
    seeds = {
        tuple(sorted(m.seed for m in models if m.seed is not None)) for models in results.methods.values()
    }
    if len(seeds) > 1:
        counts = {name: len(models) for name, models in results.methods.items()}
        return listing((f"{counted(count, 'seed')} of {name}" for name, count in counts.items()), 20)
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


def benchmark_title(benchmark: str) -> str:
    """What a group of columns is headed, as in `dermamnist-C`."""
    return {"": "", IMAGENET_C: "ImageNet-C", OTHERS: "Others"}.get(benchmark, f"{benchmark}-C")


def under(mean: Mean) -> str:
    """A mean's scope, as in "under unseen corruptions of MedMNIST-C's dermamnist list"."""
    if mean.benchmark == SWEEP:
        return "under the Gaussian sweep"
    kind = mean.kind.partition("-")[2]
    if not (kind or mean.benchmark):
        return "under corruption"
    sources = {"": "", IMAGENET_C: " of ImageNet-C", OTHERS: " outside the published lists"}
    of_list = sources.get(mean.benchmark, f" of MedMNIST-C's {mean.benchmark} list")
    return f"under {kind or 'the'} corruptions{of_list}"


def what_means_are_over(results: Results, means: Sequence[Mean]) -> list[str]:
    """A sentence for each mean that names its conditions, and one for those that are in none."""
    sentences = []
    for mean in means:
        by_severities: dict[str, list[str]] = {}
        for name, conditions in mean.by_corruption.items():
            severities = listing((f"{each.severity:g}" for each in conditions), 20)
            by_severities.setdefault(severities, []).append(name.removeprefix(f"{mean.benchmark}/"))
        parts = [f"{listing(names, 25)} at {severities}" for severities, names in by_severities.items()]
        sentences.append(f"The mean {under(mean)} is over {'; '.join(parts)}.")
    if unshared := [
        each for each in results.conditions if each not in results.shared_conditions and not each.is_clean
    ]:
        sentences.append(f"Not every model has {listing(unshared, 6)}, so no mean includes that.")
    if SWEEP in results.corruptions and all(mean.benchmark != SWEEP for mean in means):
        sentences.append("The Gaussian sweep is in no mean.")
    return sentences


def thresholds(results: Results, method: str) -> str:
    """A method's threshold, or its seeds'."""
    own = dict.fromkeys(f"{model.threshold:.6g}" for model in results.methods[method])
    return f"{'its seeds’ thresholds' if len(own) > 1 else 'a threshold'} of {listing(own, 10)}"  # noqa: RUF001


def how_it_holds(analysis: Analysis, method: str, key: str) -> str:
    """As in "Sensitivity is 0.91 on clean images, and stays at 0.85 or more up to defocus blur 2"."""

    def lower(title: str) -> str:
        return title if title.startswith(("JPEG", "Gauss")) else title[:1].lower() + title[1:]

    words = capitalised(analysis.results.metrics[key].words)
    if (clean := analysis.estimate(method, CLEAN, key)) is None:
        return f"{words} is not known on clean images."
    start = f"{words} is {clean.mean:.3f} on clean images"
    if (found := holding(analysis, method, key)) is None:
        return f"{start}."
    up_to, at_once = (
        listing((lower(condition_title(c)) for c in each), 25) for each in (found.up_to, found.falls_at_once)
    )
    throughout = listing((lower(corruption_title(each)) for each in found.throughout), 25)
    holds = [up_to and f"up to {up_to}", throughout and f"at every tested severity of {throughout}"]
    if not any(holds):
        return (
            f"{start}, and below {found.floor:.2f} already at {at_once}."
            if at_once
            else f"{start}; it was not tested under corruption."
        )
    falls = f"; it is below that already at {at_once}" if at_once else ""
    return f"{start}, and stays at {found.floor:.2f} or more {', and '.join(filter(None, holds))}{falls}."
