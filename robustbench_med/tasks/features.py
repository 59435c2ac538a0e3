"""The features of robustmed that not every task has. A task says which it lacks, and why."""

from enum import Enum, auto


class Feature(Enum):
    """Something that a user can ask for, and that `Task.require` may refuse."""

    # Training
    CLASSIFIER_METHODS = auto()  # methods that learn one class for a whole image, such as simplex
    SOFTMAX_METHODS = auto()  # methods for classes that exclude each other, such as BGDB
    CLASS_BALANCING = auto()  # class weights, balanced sampling, and losses such as focal and LDAM
    DECODER = auto()  # a network with a decoder, and the Dice loss that trains it
    DROPOUT = auto()  # before the last layer of a built-in network
    MOVED_IMAGES = auto()  # cropping or warping an image without doing the same to its target

    # Evaluation
    MASK_THRESHOLD = auto()
    OBLONG_IMAGES = auto()  # given to a checkpoint, which takes their central square
    UNNAMED_OUTPUTS = auto()  # of a model from elsewhere, which are taken in the order of the data's classes
    PER_CLASS_CALIBRATION = auto()  # logistic, isotonic and histogram
    TEMPERATURE_PER_CONDITION = auto()

    # Stored predictions
    PROBABILITY_VIEWS = auto()  # fitting a calibration or a threshold on a run's probabilities
    ONE_ANSWER = auto()  # deferral and conformal sets, which need one class for each case
    ENSEMBLE = auto()
    WORST_CASES = auto()

    # Pictures
    GRAD_CAM = auto()
    OUTLINES = auto()


# The messages that several tasks share. `Task.require` fills in {subject} and {task}.
_NEEDS_ONE_LABEL = "{subject} is for images with one label each, and this task is {task}."

WITHOUT_ONE_LABEL = {
    Feature.CLASSIFIER_METHODS: (
        "{subject} is for classification, and this task is {task}. Use: robustmed train baseline"
    ),
    Feature.CLASS_BALANCING: _NEEDS_ONE_LABEL,
    Feature.ONE_ANSWER: f"{_NEEDS_ONE_LABEL} Take one finding at a time: --positive FINDING",
    Feature.PER_CLASS_CALIBRATION: f"{_NEEDS_ONE_LABEL} Use temperature.",
    Feature.TEMPERATURE_PER_CONDITION: (
        "A temperature for each condition is for images with one label each, and this task is {task}. "
        "Leave the temperature out: --adapt batch-norm, or --adapt tent"
    ),
}

WITHOUT_MASKS = {
    Feature.DECODER: "A decoder and a Dice loss are for masks. Pass: --task segmentation",
    Feature.MASK_THRESHOLD: "This task is {task}, which has no masks. Leave the mask threshold out.",
    Feature.OUTLINES: "Outlines are for segmenters. For a classifier, use: robustmed explain",
}
