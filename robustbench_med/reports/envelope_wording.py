"""An envelope in words: what the console, the page, the table and the figure all say of it."""

import re
import shlex
from collections.abc import Mapping, Sequence

from robustbench_med.analysis.results import ModelResults, Results
from robustbench_med.core.conditions import Scale, number_text
from robustbench_med.formats.envelope import SEVERITY, SIGMA, Envelope
from robustbench_med.formats.run import with_seed
from robustbench_med.metrics.limits import Limit
from robustbench_med.metrics.registry import MetricInfo
from robustbench_med.reports import wording

Metrics = Mapping[str, MetricInfo]

MEANING = (
    "A limit holds to the highest level up to which the 95% confidence interval stays within it. It is "
    "crossed at the level where the estimate itself reaches it."
)


def model_title(model: ModelResults, results: Results) -> str:
    """A model's method, with its seed if the method has several."""
    return with_seed(model.method, model.seed if len(results.methods[model.method]) > 1 else None)


def fault_title(envelope: Envelope) -> str:
    """The corruption of an envelope, as a heading."""
    return "Gaussian noise" if envelope.unit == SIGMA else wording.corruption_title(envelope.corruption)


def limits_in_words(limits: Sequence[Limit], metrics: Metrics, verb: str = "") -> str:
    """As in "sensitivity stays above 0.85 and specificity above 0.6", where `verb` is "stays"."""
    verbs = [verb, *[""] * (len(limits) - 1)]
    phrases = [
        [
            metrics[limit.metric].words,
            own_verb,
            "below" if limit.kind == "max" else "above",
            f"{limit.number:g}",
        ]
        for limit, own_verb in zip(limits, verbs, strict=True)
    ]
    return " and ".join(" ".join(filter(None, words)) for words in phrases)


def level_entries(envelope: Envelope) -> tuple[str, str]:
    """`holds_to` and `crosses_at` as a table shows them, without their unit."""

    def entry(level: float | None, is_at_least: bool, otherwise: str) -> str:
        return otherwise if level is None else f"{'at least ' if is_at_least else ''}{number_text(level)}"

    return (
        entry(envelope.holds_to, envelope.holds_to_at_least, "none"),
        entry(envelope.crosses_at, envelope.crosses_at_at_least, "fails clean"),
    )


def sentences(envelope: Envelope, metrics: Metrics) -> str:
    """As in "Sensitivity stays above 0.85 up to 0.7 stops of underexposure. The estimate reaches ..."."""
    if envelope.crosses_at is None:
        return _fails_when_clean(envelope, metrics)
    parts = [_how_far_it_holds(envelope, metrics), _where_it_crosses(envelope, metrics)]
    collapses_from = envelope.collapses_from
    if collapses_from is not None:
        is_clean = collapses_from == envelope.clean.level
        where = "on clean images" if is_clean else f"at {_amount(envelope, collapses_from)}"
        parts.append(f"But nearly every prediction is one class {where}.")
    if envelope.seen:
        parts.append("The model has seen this corruption in training or calibration.")
    if envelope.misaligned:
        parts.append("This corruption moves the image off its mask, which alone lowers the figures.")
    return " ".join(filter(None, parts))


def _fails_when_clean(envelope: Envelope, metrics: Metrics) -> str:
    limit = envelope.crossed_limit
    assert limit is not None
    words, value = wording.capitalised(metrics[limit.metric].words), envelope.clean.values[limit.metric]
    return (
        f"{words} is {value:.3f} on clean images, and so beyond its limit of {limit.number:g} without any "
        f"{_fault_name(envelope)}."
    )


def _how_far_it_holds(envelope: Envelope, metrics: Metrics) -> str:
    claim = limits_in_words(envelope.limits, metrics, "stays")
    if envelope.holds_to is None:
        return f"Even on clean images it is not shown that {claim}: {_why_not_shown(envelope)}."
    if envelope.holds_to_at_least:
        return _under_fault(envelope, f"{claim} up to at least", envelope.holds_to) + ", the highest tried."
    if envelope.holds_to == envelope.clean.level:
        failed = next(
            reading for reading in envelope.readings if not reading.outcome(envelope.limits).bounds_pass
        )
        start = wording.capitalised(f"{claim} on clean images")
        where = f"under {_fault_name(envelope)} at {_amount(envelope, failed.level)}"
        return f"{start}, but not with confidence {where}."
    return _under_fault(envelope, f"{claim} up to", envelope.holds_to) + "."


def _why_not_shown(envelope: Envelope) -> str:
    bounds = {limit: envelope.clean.worse_bound(limit) for limit in envelope.limits}
    beyond = [bound for limit, bound in bounds.items() if bound is not None and limit.is_broken_by(bound)]
    return f"a confidence bound is {beyond[0]:.3f}" if beyond else "there is no confidence interval"


def _where_it_crosses(envelope: Envelope, metrics: Metrics) -> str:
    limit, level = envelope.crossed_limit, envelope.crosses_at
    assert level is not None
    if envelope.holds_to_at_least:
        return ""
    if limit is None:
        clause, ending = "no estimate reaches its limit up to", ", the highest tried."
    else:
        subject = (
            f"the estimate of {metrics[limit.metric].words}" if len(envelope.limits) > 1 else "the estimate"
        )
        verb = f"{'is beyond' if envelope.unit == SEVERITY else 'reaches'} {limit.number:g}"
        if any(
            reading.values[limit.metric] is None for reading in envelope.readings if reading.level == level
        ):
            verb = "is undefined"
        clause, ending = f"{subject} {verb} at", "."
    if envelope.holds_to is None:  # so no earlier sentence has named the fault
        return _under_fault(envelope, clause, level) + ending
    return f"{wording.capitalised(clause)} {_amount(envelope, level)}{ending}"


def _fault_name(envelope: Envelope) -> str:
    """The corruption of an envelope, within a sentence."""
    title = fault_title(envelope)
    return title.lower()[:1] + title[1:] if re.match(r"(?!Gauss|Rician)[A-Z][a-z]", title) else title


def _amount(envelope: Envelope, level: float) -> str:
    """As in "0.7 stops", "severity 2" or "σ = 0.1"."""
    if envelope.unit in (SEVERITY, SIGMA):
        return f"{'severity' if envelope.unit == SEVERITY else 'σ ='} {number_text(level)}"
    return Scale(envelope.unit).with_unit(level)


def _under_fault(envelope: Envelope, clause: str, level: float) -> str:
    """A sentence that goes on from a clause to a level, and names the fault. It has no full stop.

    It ends as in "up to 0.7 stops of underexposure". Where the unit is a phrase, the fault comes first, as in
    "Under defocus, dice stays above 0.8 up to 1% of the side".
    """
    amount, name = _amount(envelope, level), _fault_name(envelope)
    if envelope.unit.isalpha() and envelope.unit != SIGMA:
        return f"{wording.capitalised(clause)} {amount} of {name}"
    return f"Under {name}, {clause} {amount}"


def corrupt_command(envelope: Envelope) -> str | None:
    """The command that shows a user's own image at an envelope's levels; None if it has none."""
    levels = sorted({level for level in (envelope.holds_to, envelope.crosses_at) if level is not None})
    listed = ",".join(number_text(level) for level in levels if level > envelope.clean.level)
    if not listed:
        return None
    flag = "--severity" if envelope.unit == SEVERITY else "--level"
    options = ["--sigma"] if envelope.unit == SIGMA else ["--corruption", envelope.corruption, flag]
    sheet = re.sub(r"\W+", "-", envelope.corruption) + ".png"
    return shlex.join(["robustmed", "corrupt", "IMAGE", *options, listed, "--out", sheet])
