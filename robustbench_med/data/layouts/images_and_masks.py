"""Images and their masks, with no table."""

from pathlib import Path

from robustbench_med.core.errors import InputError, listing
from robustbench_med.data.images.files import ImageFiles, find_images
from robustbench_med.data.masks.files import is_mask
from robustbench_med.data.source import SPLIT_NAMES, Source
from robustbench_med.data.spec import Reading


def read(spec: Reading) -> Source | None:
    """For segmentation: images, with masks beside them, in masks/ or under --masks."""
    root, masks = Path(spec.location).resolve(), Path(spec.masks).resolve() if spec.masks else None
    if spec.task != "segmentation" or not root.is_dir():
        return None
    apart = masks if masks and masks != root and masks.is_relative_to(root) else None
    paths = [
        path
        for path in find_images(root)
        if not (is_mask(path) or (apart and (root / path).is_relative_to(apart)))
    ]
    if not paths:
        return None
    splits = [next(filter(None, map(SPLIT_NAMES.get, path.lower().split("/")[:-1])), "") for path in paths]
    if any(splits) and not all(splits):
        loose = [path for path, split in zip(paths, splits, strict=True) if not split]
        raise InputError(
            f"{root} has split folders, but {listing(loose, 3)} is in none. Move that, or give --data one "
            f"split's folder."
        )
    return Source(
        name=root.name,
        location=str(root),
        ids=paths,
        labels=[""] * len(paths),
        images=ImageFiles(root, paths),
        paths=paths,
        root=root,
        origin="its folders",
        splits=splits if all(splits) else None,
    )
