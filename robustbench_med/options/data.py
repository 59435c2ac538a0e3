"""The options that say how data is read: a dataset's images and labels, and its split."""

import re
from collections.abc import Mapping
from typing import ClassVar, Literal

from pydantic import field_validator

from robustbench_med.core.folds import Fold
from robustbench_med.core.references import Reference
from robustbench_med.options.declaration import Options, option

DEFAULT_FIT = "crop"
FITS = (DEFAULT_FIT, "squash", "pad")
Blank = Literal["absent", "unknown"]
Consensus = Literal["majority", "any", "all"]
_BLANK_HELP = "What an empty cell in a finding's column means."


class DataOptions(Options):
    """How a dataset's images and labels are read."""

    heading: ClassVar[str] = "Reading the data"

    size: int | None = option(
        "The side, in pixels, at which images are corrupted. Default: the model's, or 224, or the "
        "stored size of arrays.",
        metavar="N",
    )
    fit: str = option(
        "How an image reaches that size. With masks, the default is squash.",
        DEFAULT_FIT,
        metavar="crop|squash|pad|FILE.py:NAME",
    )
    task: Literal["classification", "multi-label", "segmentation"] | None = option(
        "What is predicted of an image. Default: the model's task, or what the data shows."
    )
    masks: str | None = option(
        "The folder of the images' masks, or a pattern such as 'manual/{name}_manual1.gif'. {name} is the "
        "image's stem, or its start up to a separator, and * is anything. Several matches are united.",
        metavar="DIR|PATTERN",
    )
    uncertain: Literal["ignore", "absent", "present"] = option("What a finding's label -1 means.", "ignore")
    blank: Blank | None = option(_BLANK_HELP)
    consensus: Consensus | None = option(
        "How many of an image's readers must give a label, where each has a row. Default: the majority, if a "
        "column names the readers."
    )
    ordinal: bool = option("The classes are grades, so results lead with QWK.", False)
    grades: tuple[str, ...] | None = option(
        "All the classes, from the lowest grade to the highest. It implies --ordinal.",
        metavar="A,B,C",
        commas=True,
    )
    images: str | None = option(
        "The folder of a label table's images, if they are not below the table.", metavar="DIR"
    )
    id_column: str | None = option("The label table's column that names the images.", metavar="NAME")
    label_column: str | None = option(
        "The label table's column of labels, or its columns of findings.", metavar="NAME"
    )
    group_column: str | None = option(
        "The label table's column of lesions or patients, or `none`.", metavar="NAME"
    )
    metadata: str | None = option(
        "A second table, with each image's lesion, patient or other attributes, or with labels that the "
        "first lacks.",
        metavar="TABLE",
    )
    group_pattern: str | None = option(
        "A regular expression whose first capture in an image's path is the patient.", metavar="REGEX"
    )
    map_labels: dict[str, str] | None = option(
        "Rename or merge labels. The old name * stands for all the others.",
        metavar="OLD=NEW,...",
        typed_as=str,
    )
    bit_depth: int | None = option(
        "How many bits the grey values in 16-bit files use.", metavar="N", least=1, most=16
    )
    skip_unreadable: bool = option("Leave out images that are missing or broken.", False)
    fold: str | None = option(
        "Cross-validate: of N folds, number K is the test set, and the others train and validate. A `fold` "
        "column in the data gives the folds. Default: the model's own fold, or none.",
        metavar="K/N",
    )

    @field_validator("fold")
    @classmethod
    def _well_formed_fold(cls, fold: str | None) -> str | None:
        return None if fold is None else str(Fold.parse(fold))

    @field_validator("fit")
    @classmethod
    def _known_fit(cls, fit: str) -> str:
        if fit not in FITS and not Reference.parse(fit):
            raise ValueError(f"Give --fit {', '.join(FITS)} or FILE.py:NAME")
        return fit

    @field_validator("map_labels", mode="before")
    @classmethod
    def _new_labels_by_old(cls, given: object) -> object:
        """Read `old=new,...`, in which an old name may hold commas, and take numbers for names."""
        if isinstance(given, Mapping):
            return {str(old): str(new) for old, new in given.items()}
        if not isinstance(given, str):
            return given
        pairs = [(old.strip(), new.strip()) for old, new in re.findall(r"([^=]+)=([^,=]+)(?:,|$)", given)]
        is_all_pairs = re.fullmatch(r"([^=]+=[^,=]+(,|$))+", given) and all(old and new for old, new in pairs)
        if not is_all_pairs or len(dict(pairs)) < len(pairs):
            raise ValueError("Name each old label once, as in --map-labels 'mel=melanoma,*=other'")
        return dict(pairs)


class SplitOptions(Options):
    """How data that brings no split of its own is split."""

    heading: ClassVar[str] = "Splitting the data"

    split_seed: int = option("The seed of the split. It is apart from the training seed.", 0, metavar="N")
    split_by: Literal["group", "image"] = option(
        "Keep each lesion or patient within one split, or split by image and let them leak.", "group"
    )
