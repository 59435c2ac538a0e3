"""Corrupted images for people to look at or to take elsewhere."""

from collections.abc import Sequence
from itertools import groupby
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from robustbench_med.compute.devices import to_device
from robustbench_med.compute.pixels import as_picture
from robustbench_med.core.console import progress
from robustbench_med.core.storage import atomic_write
from robustbench_med.core.tables import csv_bytes
from robustbench_med.corruptions.corruptor import Corruptor
from robustbench_med.data.dataset import Dataset

_TILE, _GAP, _CAPTION = 160, 8, 22  # pixels; smaller images are enlarged by a whole factor to reach the tile
_BATCH = 64


def contact_sheet(
    pixels: NDArray[np.uint8], image_id: str, corruptors: Sequence[Corruptor], seed: int
) -> Image.Image:
    """A row per corruption: the clean image, then each severity. `corruptors` starts with clean."""
    clean, *others = corruptors
    rows = [[clean, *group] for _, group in groupby(others, lambda each: each.condition.corruption)]
    height, width = (side * -(-_TILE // pixels.shape[-1]) for side in pixels.shape[1:])
    across, down = width + _GAP, height + _CAPTION + _GAP
    sheet = Image.new("RGB", (_GAP + across * max(map(len, rows)), _GAP + down * len(rows)), "white")
    pen, font = ImageDraw.Draw(sheet), ImageFont.load_default(13)
    for row, entries in enumerate(rows):
        for column, each in enumerate(entries):
            corrupted = each.apply(torch.tensor(pixels)[None], [image_id], seed)[0].numpy()
            left, top = _GAP + column * across, _GAP + row * down
            name = "sigma" if each.condition.is_sweep else each.condition.corruption
            pen.text(
                (left, top + 3), f"{name} {each.condition.severity:g}" if column else name, "black", font
            )
            tile = as_picture(corrupted).resize((width, height), Image.Resampling.NEAREST)
            sheet.paste(tile, (left, top + _CAPTION))
    return sheet


def export_split(
    data: Dataset,
    rows: NDArray[np.int64],
    corruptors: Sequence[Corruptor],
    seed: int,
    device: torch.device,
    out: Path,
) -> None:
    """Write a sweep's very pixels as PNG files, in `out/corruption/severity/`, each with a label table."""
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
    with progress("Exporting", len(rows) * len(corruptors)) as advance:
        for each in corruptors:
            folder = out / each.condition.corruption / f"{each.condition.severity:g}"
            folder.mkdir(parents=True, exist_ok=True)
            (folder / "labels.csv").unlink(missing_ok=True)  # it comes last, and marks the folder as whole
            for start in range(0, len(rows), _BATCH):
                part = slice(start, start + _BATCH)
                images = each.apply(to_device(data.images(rows[part]), device), ids[part], seed)
                for name, pixels in zip(table["image"][part], images.cpu().numpy(), strict=True):
                    as_picture(pixels).save(folder / name, compress_level=1)
                advance(len(images))
            with atomic_write(folder / "labels.csv") as file:
                file.write(csv_bytes(table))
