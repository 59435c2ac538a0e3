"""Recognises a checkpoint's training images in data that may read otherwise than at its training.

A checkpoint holds a hash of each training image's pixels. Under another --bit-depth or a newer rule of
decoding, the same file has another hash, and would pass for an image that the model has never seen.
"""

from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

from robustbench_med.core.caveats import caveat, collected_caveats
from robustbench_med.core.console import quietly
from robustbench_med.core.errors import InputError
from robustbench_med.data.dataset import Dataset, open_dataset
from robustbench_med.data.spec import MIN_SIZE, REVISION, DataRecord
from robustbench_med.options.data import DEFAULT_FIT

Hashes = NDArray[np.uint64]


def learnt_images(
    name: str, trained: DataRecord, hashes: Hashes, data: Dataset, *, calibrated: bool
) -> Hashes:
    """The hashes that a checkpoint's training images have now. It stops where those cannot be told.

    Args:
        name: of the checkpoint, for messages.
        trained: its record of its data.
        hashes: of the images that it was fitted on, as they were decoded then.
        data: on which it is to be tested.
        calibrated: it was fitted on its validation images too.
    """
    is_at_home = trained.spec.location == data.record.spec.location
    has_its_files, has_its_pixels = data.has_files_of(trained), bool(np.isin(hashes, data.content).all())
    has_other_depth = (has_its_files or is_at_home) and trained.spec.bit_depth != data.record.spec.bit_depth
    may_be_decoded_otherwise = not has_its_pixels and (has_other_depth or data.decoder > trained.revision)
    is_its_data = is_at_home or has_its_files or has_its_pixels
    has_other_fingerprint = trained.fingerprint != data.record.fingerprint
    if is_its_data and has_other_fingerprint and (may_be_decoded_otherwise or trained.revision < REVISION):
        caveat(
            f"The data of {name} reads differently now: its pixels, ids or groups are not those that it was "
            "trained with.",
            "Train it again for a sound result.",
        )
    if not may_be_decoded_otherwise:
        return hashes
    home = data if is_its_data else _home_data(trained)
    if home and np.isin(hashes, home.content).all():
        return hashes
    if home and home.has_files_of(trained) and home.record.split_digest == trained.split_digest:
        return home.content[np.isin(home.splits, ["train", "val"] if calibrated else ["train"])]
    raise InputError(
        f"Some images of {data.record.name} are decoded otherwise than when {name} was trained, so its "
        "training images cannot be told from the rest. Put its data back as it was, with the same split, or "
        "train it again: robustmed train"
    )


def _home_data(trained: DataRecord) -> Dataset | None:
    """A checkpoint's own data, if it is still at hand. No hash depends on the fit, so the cheapest serves."""
    if trained.spec.runs_code:  # which nobody has allowed here
        return None
    spec = trained.spec.model_copy(update={"fit": DEFAULT_FIT, "size": MIN_SIZE})
    with suppress(InputError), quietly(), collected_caveats():
        return open_dataset(spec)
    return None
