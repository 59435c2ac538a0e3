"""The sentences that say an envelope."""

import pytest

from robustbench_med.core.conditions import CLEAN, Condition
from robustbench_med.corruptions.acquisition.fault import FAULTS
from robustbench_med.formats.envelope import Envelope, Reading
from robustbench_med.metrics.limits import Limit
from robustbench_med.metrics.registry import metric_named
from robustbench_med.reports.envelope_wording import LEVEL_PHRASES, sentences, unit_heading

METRICS = {"accuracy": metric_named("classification", "accuracy")}


def envelope(corruption, unit, accuracies, holds_to, crosses_at):
    """An envelope for an accuracy of 0.8, from the accuracy at each level. Intervals are ±0.05."""
    readings = [
        Reading(
            level=level,
            condition=Condition(corruption, level) if level else CLEAN,
            values={"accuracy": accuracy},
            intervals={"accuracy": (accuracy - 0.05, accuracy + 0.05)},
        )
        for level, accuracy in accuracies.items()
    ]
    return Envelope(
        model="net",
        seed=None,
        viewed_as="net",
        decision="",
        view_options="",
        corruption=corruption,
        unit=unit,
        limits=(Limit("min", "accuracy", 0.8),),
        readings=tuple(readings),
        holds_to=holds_to,
        crosses_at=crosses_at,
        holds_to_at_least=holds_to == max(accuracies),
        crosses_at_at_least=min(accuracies.values()) >= 0.8,
    )


@pytest.mark.parametrize(
    ("found", "expected"),
    [
        (
            envelope("camera/haze", "of the light", {0: 0.9, 0.07: 0.86, 0.2: 0.7}, 0.07, 0.12),
            "Accuracy stays above 0.8 up to haze that scatters 7% of the light. "
            "The estimate falls to 0.8 at haze that scatters 12% of the light.",
        ),
        (
            envelope("ultrasound/shadow", "dB in the shadow", {0: 0.9, 24: 0.9}, 24, 24),
            "Accuracy stays above 0.8 up to an acoustic shadow of 24 dB, the highest level tried.",
        ),
        (
            envelope("camera/shake+fog", "severity", {0: 0.9, 1: 0.7}, 0, 1),
            "Accuracy stays above 0.8 on clean images, but that is not shown at severity 1 of shake followed "
            "by fog. The estimate is below 0.8 at severity 1.",
        ),
        (
            envelope("camera/glare", "% of the area", {0: 0.82, 5: 0.78}, None, 2.5),
            "Even on clean images it is not shown that accuracy stays above 0.8: accuracy may be as low as "
            "0.770. Under glare, the estimate falls to 0.8 at 2.5% of the area.",
        ),
        (
            envelope("camera/underexposure", "stops", {0: 0.7}, None, None),
            "Accuracy is 0.700 on clean images, which is below its limit of 0.8 already. "
            "So underexposure was not tested.",
        ),
    ],
)
def test_an_envelope_is_said_in_plain_words(found, expected):
    assert sentences(found, METRICS) == expected


def test_each_phrase_is_of_a_built_in_fault_and_says_its_level():
    for name in LEVEL_PHRASES:
        said = sentences(envelope(name, FAULTS[name].unit, {0: 0.9, 0.37: 0.9}, 0.37, 0.37), METRICS)
        assert "37" in said


def test_a_share_is_called_one_where_no_number_stands_before_it():
    assert unit_heading(envelope("camera/haze", "of the light", {0: 0.9}, 0, 0)) == "share of the light"
