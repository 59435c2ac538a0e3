"""The registry of data layouts. A new one is a function from a `Reading` to a `Source`, in `READERS`."""

from collections.abc import Callable
from pathlib import Path

from robustbench_med.core.errors import InputError
from robustbench_med.core.faults import FaultyFileError
from robustbench_med.data.images.files import find_files
from robustbench_med.data.layouts import (
    audit_table,
    class_folders,
    coco,
    images_and_masks,
    label_table,
    medmnist,
    medmnist_catalog,
    nnunet,
    public,
    synthetic,
    users_dataset,
)
from robustbench_med.data.source import Source
from robustbench_med.data.spec import Reading
from robustbench_med.data.volumes import refuse_volumes

# A reader returns None for data that is not in its layout. The first that answers is used.
READERS: dict[str, Callable[[Reading], Source | None]] = {
    "dataset of your own": users_dataset.read,
    "synthetic": synthetic.read,
    "medmnist": medmnist.read,
    "ham10000": public.read_ham10000,
    "aptos2019": public.read_aptos2019,
    "coco": coco.read,
    "label table": label_table.read,
    "nnu-net": nnunet.read,
    "images and masks": images_and_masks.read,
    "class folders": class_folders.read,
}


def is_name(location: str) -> bool:
    """Whether --data names a built-in dataset, and not a path."""
    return location == synthetic.NAME or location.lower() in medmnist_catalog.checksums()


def read_source(spec: Reading) -> Source:
    """The data as the first reader that knows its layout reads it."""
    refuse_volumes([spec.location] if Path(spec.location).is_file() else [])
    if spec.location.endswith(".py"):
        raise InputError(f"Name the dataset in that file, as in: --data {spec.location}:NAME")
    for reader in READERS.values():
        source = reader(spec)
        if source:
            return audit_table.as_audited(source, spec)
    if not Path(spec.location).exists():
        raise InputError(
            f"The data '{spec.location}' does not exist. Give --data a folder, a label table, an .npz file, "
            "FILE.py:NAME, or a name from: robustmed list datasets"
        )
    refuse_volumes(find_files(Path(spec.location)))
    raise FaultyFileError(
        f"Found no labelled images in {spec.location}. It needs a label table beside the images, or one "
        "folder of images per class; archives must be unpacked."
    )
