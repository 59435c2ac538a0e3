"""What the table of `audit --out` holds beyond a label table, so that it reads as the data that it is of.

An image's noise is drawn from its id, and a foreign model's outputs are taken in the order of the classes. So
both must survive. Their columns have names that no other table has, and so change no other table's meaning.
"""

import json
import os
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from robustbench_med.core.errors import listing
from robustbench_med.core.faults import FaultyFileError
from robustbench_med.core.groups import merge_groups
from robustbench_med.data.source import Source
from robustbench_med.data.spec import Reading

ID = "robustmed_id"
COPY_OF = "robustmed_copy_of"  # for identical images, names the first
# Each of these has the same JSON in every row.
CLASSES = "robustmed_classes"  # a list, where it is not just the labels sorted
GRADES = "robustmed_grades"  # in its place, if the classes are ordinal
MASK_VALUES = "robustmed_mask_values"  # the name of each value


@dataclass(frozen=True)
class SavedFiles:
    """Gives paths as a table holds them, and saves beside it the pictures that have no file."""

    table: Path

    @property
    def folder(self) -> Path:
        return self.table.with_name(f"{self.table.stem}_files")

    def __call__(self, file: Path) -> str:
        """A file's path from the table's folder."""
        return Path(os.path.relpath(file, self.table.parent.resolve())).as_posix()

    def save(self, kind: str, row: int, pixels: NDArray[Any]) -> str:
        """Save H×W values or an H×W×C image without loss, in the folder `kind`, and give the path."""
        fits_a_byte = pixels.min() >= 0 and pixels.max() <= 255
        file = self.folder / kind / f"{row:06}.{'png' if fits_a_byte else 'tif'}"
        file.parent.mkdir(parents=True, exist_ok=True)
        pixels = pixels[..., 0] if pixels.shape[2:] == (1,) else pixels
        image = Image.fromarray(pixels.astype(np.uint8 if fits_a_byte else np.int32))
        image.save(file, compression="tiff_adobe_deflate")  # which PNG passes over
        return file.relative_to(self.table.parent).as_posix()


def as_audited(source: Source, spec: Reading) -> Source:
    """A source with the ids and classes that `audit --out` wrote into its table. Any other is unchanged."""
    if ID not in source.attributes:
        return source
    ids = list(source.attributes[ID])
    faulty = [
        image_id or "an empty cell" for image_id, uses in Counter(ids).items() if uses > 1 or not image_id
    ]
    if faulty:
        raise FaultyFileError(
            f"{source.location}: '{ID}' must differ in every row, but has {listing(faulty, 3)}. Mend it."
        )
    # `group` is filled even where no patient is known. It must not pass for patients if it only sums up.
    groups = {key: values for key, values in source.groups.items() if key != "group"}
    summed_up = merge_groups(ids, [source.attributes.get(COPY_OF, ids), *groups.values()])
    if spec.group_column or summed_up != merge_groups(ids, [summed_up, *source.groups.values()]):
        groups = dict(source.groups)
    grades, mask_values = _stated(source, GRADES, list), _stated(source, MASK_VALUES, dict)
    if not all(value.removeprefix("-").isdecimal() for value in mask_values):
        raise FaultyFileError(f"{source.location}: '{MASK_VALUES}' must name numbers. Mend that column.")
    not_attributes = (ID, COPY_OF, CLASSES, GRADES, MASK_VALUES, "id", "group")
    return replace(
        source,
        ids=ids,
        groups=groups,
        classes=source.classes or tuple(map(str, grades or _stated(source, CLASSES, list))) or None,
        ordinal=bool(grades),
        mask_names={int(value): str(name) for value, name in mask_values.items()} if source.masks else {},
        attributes={key: values for key, values in source.attributes.items() if key not in not_attributes},
    )


def _stated(source: Source, column: str, kind: type) -> Any:
    """The list or dict that a column has in every filled row; an empty one without that column."""
    if column not in source.attributes:
        return kind()
    cells = set(source.attributes[column]) - {""}
    try:
        (value,) = map(json.loads, cells)
    except ValueError:
        value = None
    if not isinstance(value, kind):
        raise FaultyFileError(
            f"{source.location}: '{column}' must be the same in every row, as `audit` wrote it. Mend it."
        )
    return value
