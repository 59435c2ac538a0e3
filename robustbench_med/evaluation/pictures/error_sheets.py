"""Contact sheets of the images that models get wrong, with the very pixels that they were shown."""

import math
from collections.abc import Sequence
from contextlib import suppress
from itertools import groupby
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure

from robustbench_med.analysis.rows import Row
from robustbench_med.core.conditions import Condition
from robustbench_med.core.console import note, quietly
from robustbench_med.core.errors import InputError
from robustbench_med.core.storage import digest
from robustbench_med.corruptions.corruptor import NO_CORRUPTION, Corruptor, corruptor_of
from robustbench_med.data.classes import ModelClasses
from robustbench_med.data.dataset import Dataset, open_dataset
from robustbench_med.data.spec import DataSpec
from robustbench_med.evaluation.batches import CorruptedBatches
from robustbench_med.formats.cell_file import file_name
from robustbench_med.formats.run import GENERATOR, Manifest, Slot
from robustbench_med.options.data import FITS

_MOST_SHOWN, _ACROSS = 24, 6


def draw_sheets(rows: Sequence[Row], manifest: Manifest, location: str | None, out: Path) -> None:
    """If the data is at hand, draw each model's clean mistakes, and its flips under each condition.

    Args:
        rows: those of `robustmed errors`, with the most confident first within each model and condition.
        manifest: of the run.
        location: where its data is now, if it has moved.
        out: the folder for the pictures.
    """
    try:
        data = _data_of(manifest, location)
    except InputError as error:
        if location:
            raise
        note(f"No contact sheet is drawn. {error}")
        return
    shown = [row for row in rows if row["kind"] == "flip" or row["corruption"] == "clean"]
    for slot, mistakes in groupby(shown, lambda row: Slot.model_validate(row)):
        corruptor = _corruptor(manifest, slot.condition, data.channels)
        if corruptor is None:
            note(f"No sheet is drawn of {slot}: this robustmed cannot corrupt the images as that run did.")
        else:
            sheet = _sheet(list(mistakes)[:_MOST_SHOWN], slot, data, corruptor, manifest)
            sheet.savefig(out / Path(file_name(slot)).with_suffix(".png"), dpi=110)


def _data_of(manifest: Manifest, location: str | None) -> Dataset:
    """The very data that a run was made on. An InputError says why it cannot be had."""
    record = manifest.dataset
    if record is None:
        raise InputError("Imported predictions do not know their images.")
    if record.fit not in FITS:
        raise InputError("The run's images were made by a pipeline of your own.")
    moved = {"location": location, "images": None} if location else {}
    spec = DataSpec.model_validate(dict(record.spec) | moved)
    if spec.runs_code and not location:
        raise InputError("The run's images were made by code of your own. Name it: --data FILE.py:NAME")
    if not spec.runs_code and spec.is_gone:
        raise InputError(f"The data is no longer at {spec.location}. Say where it is: --data PATH")
    with quietly():
        data = open_dataset(spec, ModelClasses(manifest.protocol.classes, manifest.protocol.ordinal))
    if data.record.fingerprint != record.fingerprint:
        raise InputError(f"{spec.location} is not the data that the run was made on. Check --data.")
    return data


def _corruptor(manifest: Manifest, condition: Condition, channels: int) -> Corruptor | None:
    """What corrupts images exactly as the run did; None if that cannot be made here."""
    protocol = manifest.protocol
    if condition.is_clean:
        return NO_CORRUPTION
    if protocol.rng == GENERATOR:
        with suppress(InputError):
            corruptor = corruptor_of(condition, protocol.backend or "torch")
            if digest(corruptor.identity(channels)) == manifest.conditions.get(condition):
                return corruptor
    return None


def _sheet(
    rows: Sequence[Row], slot: Slot, data: Dataset, corruptor: Corruptor, manifest: Manifest
) -> Figure:
    ids, data_row_of = [row["id"] for row in rows], {image: index for index, image in enumerate(data.ids)}
    data_rows = np.array([data_row_of[image] for image in ids])
    clean = data.images(data_rows)
    pictures, is_clean = clean, slot.condition.is_clean
    if not is_clean:
        batches = CorruptedBatches(data, corruptor, manifest.protocol.seed or 0, torch.device("cpu"))
        (corrupted,) = batches.of([data_rows])
        white_gap = np.full_like(clean[..., :2], 255)
        pictures = np.concatenate([clean, white_gap, corrupted.images.numpy()], axis=3)
    across = _ACROSS if is_clean else _ACROSS // 2
    down = math.ceil(len(rows) / across)
    figure = Figure(figsize=(11, 2.2 * down + 0.4), layout="constrained")
    axes = list(figure.subplots(down, across, squeeze=False).flat)
    for axis in axes:
        axis.set_axis_off()
    for axis, row, picture in zip(axes, rows, pictures, strict=False):
        axis.imshow(np.broadcast_to(picture, (3, *picture.shape[1:])).transpose(1, 2, 0))
        title = f"{row['id'][-28:]}\n{row['label']} → {row['predicted']}, {row['confidence']:.2f}"
        axis.set_title(title, fontsize=8, parse_math=False)
    what = "mistakes" if is_clean else "flips, each clean and corrupted"
    figure.suptitle(
        f"{slot}: the most confident of {rows[0]['of']:,} {what}; label → prediction", parse_math=False
    )
    return figure
