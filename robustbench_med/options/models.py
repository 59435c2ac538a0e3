"""The options that describe models: their names, and what a model from elsewhere does not say of itself."""

from pathlib import Path
from typing import Any, ClassVar, Literal, Self

from pydantic import field_validator, model_validator

from robustbench_med.core.errors import InputError
from robustbench_med.options.declaration import Options, option

MAX_SIZE = 2048  # pixels, of any image's side


class ModelOptions(Options):
    """What holds for models of any kind."""

    heading: ClassVar[str] = "Models"

    name: tuple[str, ...] = option(
        "The name in the results: one for all the models, or one for each. Models that share a name are "
        "seeds of one method. Default: the name of the file or class.",
        (),
        metavar="NAME",
    )
    train_seed: tuple[int, ...] = option(
        "The training seed of each model from elsewhere.", (), metavar="1,2,3", commas=True
    )
    calibration: tuple[Path, ...] = option(
        "Apply a calibration that `robustmed calibrate` wrote.", (), metavar="FILE.json"
    )
    check_against: tuple[Path, ...] = option(
        "Stop unless the model predicts for clean images what this file of your own predictions holds, or "
        "this folder of your own predicted masks.",
        (),
        metavar="PREDICTIONS",
    )


class ForeignOptions(Options):
    """How to run a model that was trained elsewhere. The user's word goes before the file's."""

    heading: ClassVar[str] = "Models from elsewhere"

    arch: str | None = option(
        "The architecture of a state dict: timm's name, torchvision:NAME or FILE.py:NAME. For a probe, where "
        "its encoder is now: a folder or hf-hub:ID.",
        metavar="NAME",
    )
    weights: str | None = option(
        "Which set of weights to take from a file that has several. Default: any EMA weights.", metavar="KEY"
    )
    transform: Any = option(
        "Your own pipeline from a PIL image to the network's input.", metavar="FILE.py:NAME", typed_as=str
    )
    input_size: int | None = option(
        "Without a transform, the side of the network's input in pixels. Default: --size.",
        metavar="N",
        least=1,
        most=MAX_SIZE,
    )
    mean: tuple[float, ...] | None = option(
        "Without a transform, the mean that normalises the input, on a scale of 0 to 1. Default: ImageNet's.",
        metavar="R,G,B",
        commas=True,
    )
    std: tuple[float, ...] | None = option(
        "The standard deviation that goes with --mean. Default: ImageNet's.", metavar="R,G,B", commas=True
    )
    transpose: bool = option(
        "The network takes, and gives, width before height, as it does if it was trained on PNGs or JPEGs "
        "from MONAI's LoadImage.",
        False,
    )
    no_transpose: bool = option(
        "The network takes height before width. That is the default; saying so settles any doubt.", False
    )
    select_output: str | int | None = option(
        "The output to score, if the network returns a dict, tuple or list: its key, or its position from 0, "
        "or from the end if negative.",
        metavar="KEY|N",
        typed_as=str,
    )
    classes: tuple[str, ...] | None = option(
        "The classes of the network's outputs, in their order. A finding with a blank name is not scored. A "
        "segmenter's channels overlap, with a sigmoid each, if none is called background.",
        metavar="A,B,C",
        commas=True,
        keeps_blanks=True,
    )
    prompts: Path | None = option(
        "Evaluate a CLIP-like model zero-shot. The file is TOML, and gives each class a list of sentences.",
        metavar="FILE",
    )
    nesting: tuple[str, ...] | None = option(
        "The classes of a segmenter's overlapping channels, from the outermost to the innermost. Default: "
        "the order of the outputs.",
        metavar="A,B",
        commas=True,
    )
    outputs: Literal["logits", "probabilities"] | None = option(
        "What the network returns. Default: found by a trial."
    )
    accept_class_order: bool = option(
        "Go on although the model's outputs fit the labels far better in another order.", False
    )
    trust: bool = option("Run the code that a pickle or a checkpoint holds or names.", False)

    @field_validator("classes")
    @classmethod
    def _names_a_class(cls, classes: tuple[str, ...] | None) -> tuple[str, ...] | None:
        if classes and not any(classes):
            raise InputError("--classes names no class.")
        return classes

    @model_validator(mode="after")
    def _prompts_settle_the_outputs(self) -> Self:
        if self.prompts and (self.classes or self.outputs or self.arch or self.weights):
            raise InputError(
                "With --prompts, the file names the classes and the model gives logits. Leave out --classes, "
                "--outputs, --arch and --weights."
            )
        return self

    @model_validator(mode="after")
    def _has_one_orientation(self) -> Self:
        if self.transpose and self.no_transpose:
            raise InputError("Give either --transpose or --no-transpose.")
        return self
