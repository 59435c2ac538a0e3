"""nnU-Net's raw data in 2-D: `imagesTr/CASE_0000.png`, `labelsTr/CASE.png` and `dataset.json`."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from robustbench_med.core.caveats import caveat
from robustbench_med.core.errors import InputError, first_line, listing
from robustbench_med.core.faults import FaultyFileError
from robustbench_med.data.images.files import ImageFiles, find_files, find_images
from robustbench_med.data.masks.files import MaskFiles
from robustbench_med.data.masks.search import place_of_masks, stated_masks
from robustbench_med.data.masks.values import IGNORE
from robustbench_med.data.names import stem
from robustbench_med.data.source import Source
from robustbench_med.data.spec import Reading
from robustbench_med.metrics.mask_sums import BACKGROUND

_SPLITS = {"imagesTr": "train", "imagesTs": "test"}
_CHANNEL = re.compile(r"_\d{4}$")


def read(spec: Reading) -> Source | None:
    """nnU-Net's 2-D layout: dataset.json, imagesTr and labelsTr, and perhaps imagesTs and labelsTs."""
    location = Path(spec.location).resolve()
    root = location.parent if location.name in _SPLITS else location
    folders = [name for name in _SPLITS if (root / name).is_dir() and location in (root, root / name)]
    if not folders or not (root / "dataset.json").is_file():
        return None
    if spec.task != "segmentation":
        raise InputError(f"{root} is in nnU-Net's layout, which has masks. Pass: --task segmentation")
    place = place_of_masks(spec.masks, spec.location) if spec.masks else None
    labelled = [name for name in folders if place or any(find_files(_labels_of(root / name)))]
    if not labelled:
        raise InputError(f"{_labels_of(root / folders[0])} has no masks. Name their folder: --masks DIR")
    if labelled != folders:
        (unlabelled,) = set(folders) - set(labelled)
        caveat(f"The images in {unlabelled} have no masks, and are left out.")

    paths = [f"{folder}/{path}" for folder in labelled for path in _images_in(root / folder)]
    cases = [_CHANNEL.sub("", stem(path)) for path in paths]
    candidates: list[Sequence[Path]] = []
    doubts: dict[int, str] = {}
    for folder in labelled:
        # A mask has the name of the case, which is its image's without the number of the channel.
        named = [
            root / folder / case for case, path in zip(cases, paths, strict=True) if path.startswith(folder)
        ]
        found = stated_masks(place or _labels_of(root / folder), named)
        doubts |= {len(candidates) + row: doubt for row, doubt in found.doubts.items()}
        candidates += found.candidates
    return Source(
        name=root.name,
        location=str(location),
        ids=cases if len(set(cases)) == len(cases) else paths,
        labels=[""] * len(paths),
        images=ImageFiles(root, paths),
        paths=paths,
        root=root,
        origin="nnU-Net's folders",
        splits=[_SPLITS[path.partition("/")[0]] for path in paths] if "imagesTs" in labelled else None,
        masks=MaskFiles([root / path for path in paths], candidates, unites=found.unites, doubts=doubts),
        mask_names=_names_of_values(root / "dataset.json"),
    )


def _labels_of(images: Path) -> Path:
    return images.with_name(images.name.replace("images", "labels"))


def _images_in(folder: Path) -> list[str]:
    """A folder's images, of which each case must have one."""
    paths = list(find_images(folder))
    if not paths:
        raise InputError(
            f"{folder} has no 2-D images, only {listing(find_files(folder), 2) or 'nothing'}. "
            "3-D is not supported yet. Save slices as PNG files, and give those as --data."
        )
    further = [path for path in paths if _CHANNEL.search(stem(path)) and not stem(path).endswith("_0000")]
    if further:
        raise InputError(
            f"{folder} has a file for each channel of a case, such as {further[0]}. Only one grey or RGB "
            "file for each case is read. Merge the channels into CASE_0000, and give --data again."
        )
    return paths


def _names_of_values(file: Path) -> dict[int, str]:
    """What dataset.json calls each value. One that it lists only within regions is called by its number."""
    try:
        labels: dict[str, Any] = json.loads(file.read_bytes())["labels"]
        if all(key.isdecimal() for key in labels) and all(isinstance(name, str) for name in labels.values()):
            labels = {name: value for value, name in labels.items()}  # as version 1 has them
        regions = {
            name: [int(value) for value in (values if isinstance(values, list) else [values])]
            for name, values in labels.items()
        }
    except (ValueError, KeyError, TypeError, AttributeError, OverflowError) as error:
        raise FaultyFileError(
            f'{file} must be JSON with labels, as in {{"labels": {{"background": 0, "lesion": 1}}}} '
            f"({first_line(error)})."
        ) from error
    names = {value: str(value) for values in regions.values() for value in values}
    names |= {values[0]: name for name, values in regions.items() if len(values) == 1}
    return {value: IGNORE if name.lower() == IGNORE else name for value, name in names.items()} | {
        0: BACKGROUND
    }
