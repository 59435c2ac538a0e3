"""The task of imported masks, which say each pixel's class and not how sure the model was."""

from robustbench_med.metrics.curves import Curves
from robustbench_med.metrics.mask_sums import PixelSample
from robustbench_med.tasks.features import Feature
from robustbench_med.tasks.segmentation import Segmentation
from robustbench_med.tasks.task import Headlines


class PredictedMasks(Segmentation):
    """A segmentation without the metrics of probabilities. An output is an image's `predicted_mask_sums`."""

    name = "predicted-masks"
    refusals = Segmentation.refusals | {
        Feature.PROBABILITY_VIEWS: (
            "Predicted masks have no probabilities. Leave out --positive and --calibrate."
        ),
        Feature.ENSEMBLE: "Predicted masks have no probabilities, so they make no ensemble.",
    }

    def headlines(self, ordinal: bool) -> Headlines:
        of_shapes = ("dice", "iou", "miou", "hd95", "surface_dice")
        of_lesions = ("lesion_sensitivity", "false_lesions_per_image")
        return Headlines(
            agreement="dice",
            calibration=None,
            loss="miou",
            tabled=("dice", "hd95", "surface_dice", *of_lesions),
            compared=(*of_shapes, *of_lesions),
            printed=(*of_shapes, *of_lesions, "empty_specificity"),
            pair=("dice", "lesion_sensitivity"),
        )

    def curves(self, sample: PixelSample) -> Curves:
        """The spread of the images' Dice, without a reliability diagram."""
        return super().curves(sample).model_copy(update={"counts": [], "confidence": [], "accuracy": []})
