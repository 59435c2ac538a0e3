"""What the rest of the package asks of a task."""

import numpy as np
import pytest

from robustbench_med import InputError
from robustbench_med.formats.calibration import Calibration
from robustbench_med.metrics.mask_sums import pixel_sums
from robustbench_med.tasks import DEFAULT_TASK, MULTI_LABEL, SEGMENTATION, TASKS, Feature


@pytest.mark.parametrize("feature", Feature)
def test_a_feature_suits_some_tasks_and_the_others_say_why_not(feature):
    assert {task.supports(feature) for task in TASKS.values()} == {True, False}
    for task in TASKS.values():
        if task.supports(feature):
            task.require(feature)
        else:
            with pytest.raises(InputError, match=r"^[^{}]+$"):
                task.require(feature, "It")


def test_a_classifiers_worst_cases_are_its_most_confident_mistakes():
    risks, clean = np.array([0.6, 0.9, 0.2, 0.7]), np.array([0.1, 0.8, 0.2, 0.3])
    outputs, clean = (np.column_stack([1 - risk, risk]) for risk in (risks, clean))
    samples = (
        DEFAULT_TASK.sample(np.zeros(4, int), rows, ["nv", "mel"], list("abcd"), 15)
        for rows in (outputs, clean)
    )
    cases = DEFAULT_TASK.worst_cases(*samples)
    assert (cases.mistakes, cases.flips) == ([1, 3, 0], [3, 0])
    details = {name: column[3] for name, column in cases.columns.items()}
    assert details == {"label": "nv", "predicted": "mel", "confidence": 0.7, "predicted_clean": "nv"}


def test_a_segmenters_worst_cases_have_the_lowest_dice():
    mask = np.array([[1, 1, 0, 0]], np.uint8)

    def sums(*predictions):
        one_hot = [np.eye(2)[pixels].T.reshape(2, 1, 4) for pixels in predictions]
        return np.stack([pixel_sums(image, mask, 0) for image in one_hot])

    right, half, missed = [1, 1, 0, 0], [1, 0, 1, 0], [0, 0, 0, 0]
    outputs, clean = sums(right, half, missed), sums(right, right, missed)
    classes = ["background", "disc"]
    cases = SEGMENTATION.worst_cases(
        *(
            SEGMENTATION.sample(np.full((3, 2), 2), rows, classes, list("abc"), 15)
            for rows in (outputs, clean)
        )
    )
    assert cases == ([2, 1], [1], {"dice": [1, 0.5, 0], "dice_clean": [1, 1, 0]})


def test_findings_are_calibrated_on_their_known_labels_by_one_temperature():
    targets, outputs = np.array([[1, -1, 0]]), np.array([[0.75, 0.5, 0.25]])
    probabilities, labels = MULTI_LABEL.calibration_cases(targets, outputs)
    assert (probabilities.tolist(), labels.tolist()) == ([[0.25, 0.75], [0.75, 0.25]], [1, 0])
    fitted = Calibration(method="temperature", scales=(2.0, 2.0), biases=(0.0, 0.0))
    calibration = fitted.model_copy(update=MULTI_LABEL.calibration_fields(fitted.scales, "abc"))
    np.testing.assert_allclose(calibration(outputs), [[0.9, 0.5, 0.1]])


def test_positives_are_any_classes_but_all_or_one_finding():
    assert DEFAULT_TASK.binary_targets(np.array([0, 1, 2]), [0, 2]).tolist() == [1, 0, 1]
    assert MULTI_LABEL.binary_targets(np.array([[1, -1], [0, 1]]), [1]).tolist() == [-1, 1]
    MULTI_LABEL.check_positives(["a"], ["a"])
    with pytest.raises(InputError, match="Every class"):
        DEFAULT_TASK.check_positives(["a", "b"], ["a", "b"])
    with pytest.raises(InputError, match="one at a time"):
        MULTI_LABEL.check_positives(["a", "b"], ["a", "b", "c"])


def test_only_findings_may_be_left_out_of_a_models_classes():
    assert MULTI_LABEL.scored_classes(["Edema", "Mass"], ["mass"]) == ["Mass"]
    assert DEFAULT_TASK.scored_classes(["a", "b"], ["b"]) == ["a", "b"]


def test_targets_become_the_columns_of_a_table():
    assert DEFAULT_TASK.label_columns(np.array([1, 0]), ["a", "b"]) == {"label": ["b", "a"]}
    assert MULTI_LABEL.label_columns(np.array([[1, -1]]), ["a", "b"]) == {"a": [1], "b": [-1]}
