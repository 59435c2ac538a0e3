"""A dataset under the protocol: decoded, grouped and split."""

import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from robustbench_med.core.caveats import caveat, collected_caveats, say_caveat
from robustbench_med.core.console import note
from robustbench_med.core.errors import InputError, listing, unknown
from robustbench_med.core.groups import merge_groups, say_if_patients_are_unknown
from robustbench_med.core.references import from_folder
from robustbench_med.core.storage import digest
from robustbench_med.data.classes import ModelClasses, settle_classes
from robustbench_med.data.images.cache import DECODER_REVISION, CachedImages, cached_images
from robustbench_med.data.images.decode import PixelRules, check_depth, needs_depth
from robustbench_med.data.images.fit import BuiltInFit, Fit, UsersFit, users_fit
from robustbench_med.data.layouts import synthetic
from robustbench_med.data.layouts.registry import read_source
from robustbench_med.data.limits import check_count
from robustbench_med.data.masks.cache import Masks, open_masks
from robustbench_med.data.masks.files import MaskFiles
from robustbench_med.data.source import Source
from robustbench_med.data.spec import (
    DEFAULT_SIZE,
    PATH_KEYS,
    REVISION,
    DataRecord,
    DataSpec,
    Reading,
    checked_size,
)
from robustbench_med.data.splits import make_splits
from robustbench_med.data.tables.findings import rarest_findings, with_findings
from robustbench_med.data.tables.labels import joined_findings, with_labels_mapped, without_joined_findings
from robustbench_med.data.tables.patients import describe_groups, with_groups
from robustbench_med.tasks import DEFAULT_TASK, MULTI_LABEL, SEGMENTATION
from robustbench_med.tasks.task import Targets, Task

SPLITS = ("test", "val", "train", "all")


@dataclass(frozen=True)
class Dataset:
    record: DataRecord
    task: Task
    classes: tuple[str, ...]
    ordinal: bool
    ids: Sequence[str]
    labels: Targets
    group_columns: Sequence[Sequence[str]]  # lesions and patients, as the data states them
    groups: Sequence[str]  # those columns merged, with identical images joined too
    splits: NDArray[np.str_]  # "" for an image that is skipped
    own_split: bool  # the data says which images are for testing
    content: NDArray[np.uint64]  # equal for identical images
    pixels: NDArray[np.uint8]  # N×C×H×W, mapped from the cache. Only a user's fit may leave them oblong
    fit: Fit
    decoder: int  # the first revision of the decoding that gave these pixels
    files: Sequence[Path] | None = None  # None for arrays
    outdated: Sequence[str] = ()  # see `Source`
    attributes: Mapping[str, Sequence[str]] = field(default_factory=dict)  # see `Source`
    label_texts: Sequence[str] = ()  # as the source has them
    masks: Masks | None = None
    caveats: Sequence[str] = ()  # on how it was read
    leak: str | None = None  # the caveat on its split, if that puts a test image's patient into training

    @property
    def size(self) -> int:
        """The protocol size: the images' side or, if they are oblong, their shorter one."""
        return int(min(self.pixels.shape[-2:]))

    @property
    def channels(self) -> int:
        """1 if every image is grey, and else 3."""
        return int(self.pixels.shape[1])

    def check_square(self, user: str) -> None:
        """Refuse oblong images for something that would crop or distort them."""
        height, width = self.pixels.shape[-2:]
        if height != width:
            raise InputError(f"{user} needs square images, but these are {width}×{height}. Check --fit.")

    def rows(self, split: str, limit: int | None = None) -> NDArray[np.int64]:
        """A split's rows in the order of their ids. `limit` takes a fixed sample, not the first ones."""
        if split not in SPLITS:
            raise unknown("split", split, SPLITS)
        rows = np.flatnonzero(self.splits != "" if split == "all" else self.splits == split).tolist()
        if len(self.record.skipped) == len(self.ids):
            raise InputError(
                f"No image of {self.record.name} can be read: {listing(self.record.skipped.values(), 3)}."
            )
        if not rows:
            cause = "Its own split has none" if self.own_split else "It has too few images or groups"
            raise InputError(
                f"{self.record.name} has no {split} images. {cause}; "
                f"it has {listing(np.setdiff1d(self.splits, ['']))} images only. Choose each image's split "
                "yourself, in the table that this writes: robustmed audit DATA --out split.csv"
            )
        if limit is not None:
            rows = sorted(rows, key=lambda row: digest("limit", self.ids[row]))[:limit]
        return np.array(sorted(rows, key=self.ids.__getitem__), dtype=np.int64)

    def with_caveat(self, sentence: str, details: str = "") -> "Dataset":
        """Say a caveat, and give the dataset that holds it."""
        say_caveat(sentence, details)
        return replace(self, caveats=[*self.caveats, sentence])

    def without(self, rows: NDArray[np.int64]) -> "Dataset":
        """The dataset with these rows in no split. It is then no benchmark's official test set."""
        splits = self.splits.copy()
        splits[rows] = ""
        return replace(self, splits=splits, record=self.record.model_copy(update={"official": None}))

    def images(self, rows: NDArray[np.int64]) -> NDArray[np.uint8]:
        return np.ascontiguousarray(self.pixels[rows])


def open_dataset(
    spec: DataSpec, of_model: ModelClasses | None = None, fit: UsersFit | None = None
) -> Dataset:
    """Read, decode, group and split a dataset. Each refusal ends with something to type.

    `fit` is the first half of a model's transform, which takes the place of the spec's fit.
    """
    fit = fit or users_fit(spec.fit)
    try:
        with collected_caveats() as caveats:
            data = _open(Reading(**dict(spec)), of_model, fit)
        return replace(data, caveats=caveats)
    except InputError as error:
        if re.search(r"--[a-z]|pip install|robustmed ", re.split(r"\. (?=[A-Z])", str(error))[-1]):
            raise
        raise InputError(f"{error} Then check with: robustmed audit {shlex.quote(spec.location)}") from error


def _open(spec: Reading, of_model: ModelClasses | None, own: UsersFit | None) -> Dataset:
    unmapped = read_source(spec)
    check_count(len(unmapped.ids), unmapped.name)
    source = with_groups(_for_its_task(unmapped, spec, of_model), spec)
    note(
        f"{source.name}: {len(source.ids):,} images, from {source.origin}. {describe_groups(source)}".strip()
    )
    if source.location != synthetic.NAME:
        say_if_patients_are_unknown(source.groups, "See --metadata and --group-pattern.")
    classes, ordinal = source.classes or (), False
    if source.task is DEFAULT_TASK:
        if len(set(source.labels)) == 1:
            caveat(
                f"Every image of {source.name} has the label '{source.labels[0]}'.",
                "Are these the true labels?",
            )
        classes, ordinal = settle_classes(source, spec, of_model)
    if own:
        fit: Fit = _with_shape(own, source, spec)
    else:
        size = (source.images.stored_size or DEFAULT_SIZE) if spec.size is None else spec.size
        fit = BuiltInFit(checked_size(size), spec.fit)
    cached, decoder, outdated = _decoded(source, fit, spec)
    masks = open_masks(source, fit, spec, of_model and of_model.classes) if source.task.dense else None
    if masks:
        classes, cached = masks.classes, replace(cached, unreadable={**masks.problems, **cached.unreadable})
    _report_unreadable(list(cached.unreadable.values()), source, spec.skip_unreadable)

    contents = ["" if row in cached.unreadable else key for row, key in enumerate(cached.content.tolist())]
    groups = merge_groups(source.ids, [*source.groups.values(), contents])
    units = groups if spec.split_by == "group" else source.ids
    # A map moves no image. But most sets of joined findings are too rare to reach the test split.
    strata = source.labels if joined_findings(unmapped) else unmapped.labels
    if source.task is MULTI_LABEL:
        strata = rarest_findings(source.labels)
    splits = make_splits(strata, units, spec.split_seed, source.splits)
    order = np.argsort(source.ids)
    split_digest = digest(splits[order].tolist())  # skipping an image moves no other to another split
    splits[list(cached.unreadable)] = ""
    if leak := _leak_of(groups, splits, source):
        say_caveat(leak, "`robustmed audit` lists them.")

    facts = [source.ids, source.labels, groups, source.splits or [""] * len(order), cached.stored.tolist()]
    facts += [masks.digests] if masks else []
    settled = {"location": source.location, "size": min(cached.pixels.shape[-2:])}
    settled |= {} if source.task is DEFAULT_TASK else {"task": source.task.name}
    settled |= {"fit": from_folder(spec.fit, Path())}
    settled |= {key: str(Path(getattr(spec, key)).resolve()) for key in PATH_KEYS if getattr(spec, key)}
    decoding = [[decoder, spec.bit_depth]] if decoder > 1 else []
    return Dataset(
        record=DataRecord(
            name=source.name,
            spec=DataSpec.model_validate(spec.model_dump() | settled),
            fingerprint=digest([digest([column[row] for row in order]) for column in facts], *decoding),
            official=source.official,
            split_digest=split_digest,
            skipped={source.ids[row]: reason for row, reason in cached.unreadable.items()},
            revision=(1 if spec.as_released else 2) if outdated else REVISION,
            fit=fit.key,
        ),
        task=source.task,
        classes=classes,
        ordinal=ordinal,
        ids=source.ids,
        labels=masks.counts if masks else source.task.targets(source.labels, classes),
        label_texts=source.labels,
        masks=masks,
        group_columns=list(source.groups.values()),
        groups=groups,
        splits=splits,
        own_split=source.splits is not None,
        content=cached.content,
        pixels=cached.pixels,
        fit=fit,
        decoder=decoder,
        files=[source.root / path for path in source.paths] if source.root and source.paths else None,
        outdated=outdated,
        attributes=source.attributes,
        leak=leak,
    )


def _for_its_task(source: Source, spec: Reading, of_model: ModelClasses | None) -> Source:
    """The source with the labels of the task that the user names, or that the data leaves no doubt of."""
    has_bars = any("|" in label for label in joined_findings(source))
    is_plain = spec.task == "classification" or spec.as_released or spec.map_labels or spec.trained
    if source.task is MULTI_LABEL and spec.task not in (None, MULTI_LABEL.name):
        raise InputError(f"{source.name} is multi-label data, which does not suit {spec.task}. Check --task.")
    if spec.task == SEGMENTATION.name:
        source = replace(source, task=SEGMENTATION, masks=source.masks or _masks_by_name(source, spec))
    elif spec.task == MULTI_LABEL.name or source.task is MULTI_LABEL or (has_bars and not is_plain):
        source = with_findings(source, spec, of_model and of_model.classes)
    else:
        return without_joined_findings(with_labels_mapped(source, spec), source, spec)
    if spec.ordinal or spec.grades:
        raise InputError(f"A {source.task.name} task has no grades. Leave out --ordinal and --grades.")
    return source


def _masks_by_name(source: Source, spec: Reading) -> MaskFiles:
    if source.root is None or source.paths is None:
        raise InputError(f"{source.name} has no image files to find masks for. Leave out --task.")
    if spec.masks and not Path(spec.masks).is_dir():
        raise InputError(f"{spec.masks} is not a folder. Check --masks.")
    top = location if (location := Path(source.location)).is_dir() else location.parent
    return MaskFiles.by_name([source.root / path for path in source.paths], top, spec)


def _with_shape(fit: UsersFit, source: Source, spec: Reading) -> UsersFit:
    """The fit with the size of its images. Where it does not fix that, the first image does."""
    shape = fit.shape
    if shape is None:
        images = source.images.decode(fit, PixelRules(spec.bit_depth))
        first = next((each.pixels.shape for each in images if not isinstance(each, str)), None)
        shape = (first[1], first[2]) if first else (DEFAULT_SIZE, DEFAULT_SIZE)
    if spec.size not in (None, min(map(checked_size, shape))):
        raise InputError(
            f"{fit.pipeline.label} gives images of {shape[1]}×{shape[0]}, not of {spec.size} px. "
            "Leave out --size."
        )
    return replace(fit, shape=shape)


def _decoded(source: Source, fit: Fit, spec: Reading) -> tuple[CachedImages, int, list[str]]:
    """The images, the first revision that decoded them so, and all that is outdated about the dataset."""
    cached, outdated = cached_images(source, fit, PixelRules(spec.bit_depth)), list(source.outdated)
    if not spec.as_released:
        if len(cached.unreadable) < len(source.ids):
            check_depth(cached.peaks, spec.bit_depth, source.name)
        return cached, DECODER_REVISION if cached.changed else 1, outdated
    if needs_depth(cached.peaks):
        outdated.append("16-bit files with fewer bits are nearly black")
    if cached.changed:
        outdated.append(f"{cached.changed:,} DICOM or TIFF images have the wrong greys")
        cached = cached_images(source, fit, PixelRules(as_released=True))
    return cached, 1, outdated


def _report_unreadable(reasons: list[str], source: Source, skip: bool) -> None:
    problem = f"{len(reasons):,} of the {len(source.ids):,} images of {source.name} cannot be read"
    if reasons and skip:
        caveat(f"{problem}, and are left out.", f"They are {listing(reasons, 3)}.")
    elif reasons:
        lines = "".join(f"\n  {reason}" for reason in reasons)
        raise InputError(f"{problem}:{lines}\nReplace them, or leave them out: --skip-unreadable")


def _leak_of(groups: Sequence[str], splits: NDArray[np.str_], source: Source) -> str | None:
    names = np.array(groups)
    leaked = np.isin(names[splits == "test"], names[(splits == "train") | (splits == "val")])
    if not leaked.any():
        return None
    split = "splitting by image" if source.splits is None else f"the split that {source.name} brings"
    return (
        f"LEAK: {split} gives {leaked.sum():,} of {len(leaked):,} test images a copy, or another image of "
        "their lesion or patient, in training or validation. That flatters results."
    )
