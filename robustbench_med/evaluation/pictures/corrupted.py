"""Corrupted images for people to look at or to take elsewhere."""

import json
from collections.abc import Sequence
from itertools import groupby
from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from robustbench_med.compute.pixels import as_picture
from robustbench_med.core.conditions import THEN, number_text
from robustbench_med.core.console import progress
from robustbench_med.core.storage import atomic_write
from robustbench_med.core.tables import csv_bytes
from robustbench_med.corruptions.before_resizing import faulty_images
from robustbench_med.corruptions.corruptor import Corruptor
from robustbench_med.data.dataset import Dataset
from robustbench_med.data.images.originals import Originals
from robustbench_med.data.layouts import audit_table
from robustbench_med.data.masks.values import IGNORE
from robustbench_med.evaluation.batches import CorruptedBatches
from robustbench_med.metrics.mask_sums import IGNORED

_TILE, _GAP, _CAPTION = 160, 8, 22  # pixels; smaller images are enlarged by a whole factor to reach the tile
_BATCH = 64


def contact_sheet(
    pixels: NDArray[np.uint8], original: Originals, corruptors: Sequence[Corruptor], seed: int
) -> Image.Image:
    """A row per corruption: the clean image, then each severity. `corruptors` starts with clean.

    Args:
        pixels: C×H×W, the clean image at the protocol size.
        original: has the same image as decoded, and its id, at row 0.
        corruptors: the conditions, with those of one corruption together.
        seed: of their random numbers.
    """
    clean, *others = corruptors
    rows = [[clean, *group] for _, group in groupby(others, lambda corruptor: corruptor.condition.corruption)]
    height, width = (side * -(-_TILE // pixels.shape[-1]) for side in pixels.shape[1:])
    across, down = width + _GAP, height + _CAPTION + _GAP
    sheet = Image.new("RGB", (_GAP + across * max(map(len, rows)), _GAP + down * len(rows)), "white")
    pen = ImageDraw.Draw(sheet)
    for row, entries in enumerate(rows):
        for column, corruptor in enumerate(entries):
            image = torch.tensor(pixels)[None]
            if corruptor.before_resizing:
                image = faulty_images(original, [0], corruptor.before_resizing, seed, image.device)
            corrupted = corruptor.apply_after_resizing(image, original.ids, seed)[0].numpy()
            left, top = _GAP + column * across, _GAP + row * down
            _write(pen, (left, top + 3), _caption(corruptor), width)
            tile = as_picture(corrupted).resize((width, height), Image.Resampling.NEAREST)
            sheet.paste(tile, (left, top + _CAPTION))
    return sheet


def _caption(corruptor: Corruptor) -> str:
    """What stands above a tile: a corruption with its severity, or a fault with its level and unit."""
    condition = corruptor.condition
    return f"sigma {condition.severity:g}" if condition.is_sweep else str(condition)


def _write(pen: ImageDraw.ImageDraw, corner: tuple[int, int], caption: str, width: int) -> None:
    """Write a caption above a tile. One that is too wide takes two small lines, as even as can be."""
    file = Path(matplotlib.get_data_path(), "fonts", "ttf", "DejaVuSans.ttf")  # Pillow's own has no √ or σ
    font = ImageFont.truetype(file, 13)
    if pen.textlength(caption, font) > width:
        name, _, amount = caption.partition(" ")
        cuts = [(name[:place], caption[place:]) for place, letter in enumerate(name) if letter == THEN]
        lines = min([(name, amount), *cuts], key=lambda halves: max(map(len, halves)))
        fonts = [ImageFont.truetype(file, size) for size in range(11, 5, -1)]
        fitting = (font for font in fonts if max(pen.textlength(line, font) for line in lines) <= width)
        font, caption, corner = next(fitting, fonts[-1]), "\n".join(lines), (corner[0], corner[1] - 6)
    pen.multiline_text(corner, caption, "black", font, spacing=1)


def export_split(
    data: Dataset,
    rows: NDArray[np.int64],
    corruptors: Sequence[Corruptor],
    seed: int,
    device: torch.device,
    out: Path,
) -> None:
    """Write a sweep's very pixels as PNG files, in `out/corruption/severity/`, each with a label table.

    A segmentation's masks lie beside their images, moved as those are.
    """
    ids = [data.ids[row] for row in rows]
    table = pd.DataFrame(
        {
            "image": [f"{index:06d}.png" for index in range(len(rows))],
            "label": [
                data.label_texts[row] if data.labels.ndim > 1 else data.classes[data.labels[row]]
                for row in rows
            ],
            "group": [data.groups[row] for row in rows],
            "split": data.splits[rows],
            "source_id": ids,
        }
    )
    if data.masks is not None:
        table["mask"] = [f"{index:06d}_mask.png" for index in range(len(rows))]
        table[audit_table.ID] = ids  # which marks a table as one that names its masks' values
        class_of_value = {**dict(enumerate(data.classes)), IGNORED: IGNORE}
        table[audit_table.MASK_VALUES] = json.dumps(class_of_value, ensure_ascii=False)
    with progress("Exporting", len(rows) * len(corruptors)) as advance:
        for corruptor in corruptors:
            folder = out / corruptor.condition.corruption / number_text(corruptor.condition.severity)
            folder.mkdir(parents=True, exist_ok=True)
            (folder / "labels.csv").unlink(missing_ok=True)  # it comes last, and marks the folder as whole
            batches = CorruptedBatches(data, corruptor, seed, device)
            for start in range(0, len(rows), _BATCH):
                part = slice(start, start + _BATCH)
                (batch,) = batches.of([rows[part]])
                images = batch.images
                for name, pixels in zip(table["image"][part], images.cpu().numpy(), strict=True):
                    as_picture(pixels).save(folder / name, compress_level=1)
                if data.masks is not None:
                    moved = batches.moved_masks(rows[part])
                    masks = data.masks[rows[part]] if moved is None else moved
                    for name, mask in zip(table["mask"][part], masks, strict=True):
                        Image.fromarray(mask).save(folder / name)
                advance(len(images))
            with atomic_write(folder / "labels.csv") as file:
                file.write(csv_bytes(table))
