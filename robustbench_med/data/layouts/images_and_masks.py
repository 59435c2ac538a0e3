"""Images and their masks, with no table."""

from pathlib import Path

from robustbench_med.core.errors import InputError, listing
from robustbench_med.data.images.files import ImageFiles, find_images
from robustbench_med.data.masks.files import is_mask
from robustbench_med.data.source import SPLIT_NAMES, Source
from robustbench_med.data.spec import Reading


def read(spec: Reading) -> Source | None:
    """For segmentation: images, with masks beside them, in masks/ or under --masks."""
    root = Path(spec.location).resolve()
    if spec.task != "segmentation" or not root.is_dir():
        return None
    paths = [path for path in find_images(root) if not is_mask(path)]
    mask_folder = Path(spec.masks).resolve() if spec.masks else root
    if root in mask_folder.parents:
        paths = [path for path in paths if not (root / path).is_relative_to(mask_folder)]
    if not paths:
        return None
    splits = [_split_of(path) for path in paths]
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


def _split_of(path: str) -> str:
    """The split that the first of an image's folders to name one names; "" if none does."""
    *folders, _ = path.lower().split("/")
    return next((SPLIT_NAMES[folder] for folder in folders if folder in SPLIT_NAMES), "")
