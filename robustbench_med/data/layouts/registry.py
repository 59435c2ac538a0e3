"""The registry of data layouts."""

from collections.abc import Callable
from pathlib import Path

from robustbench_med.core.errors import InputError
from robustbench_med.data.layouts import class_folders as folders
from robustbench_med.data.layouts import images_and_masks as mask_folders
from robustbench_med.data.layouts import label_table, medmnist, medmnist_catalog, synthetic
from robustbench_med.data.layouts import public as layouts
from robustbench_med.data.source import Source
from robustbench_med.data.spec import Reading

# A reader returns None for data that is not in its layout. The first that answers is used.
READERS: dict[str, Callable[[Reading], Source | None]] = {
    "synthetic": synthetic.read,
    "medmnist": medmnist.read,
    "ham10000": layouts.read_ham10000,
    "aptos2019": layouts.read_aptos2019,
    "label table": label_table.read,
    "images and masks": mask_folders.read,
    "class folders": folders.read,
}


def is_name(location: str) -> bool:
    """Of a built-in dataset, as against a path."""
    return location == synthetic.NAME or location.lower() in medmnist_catalog.checksums()


def read_source(spec: Reading) -> Source:
    for reader in READERS.values():
        if source := reader(spec):
            return source
    if not Path(spec.location).exists():
        raise InputError(
            f"The data '{spec.location}' does not exist. Give --data a folder, a label table, an .npz file, "
            "or a name from: robustmed list datasets"
        )
    raise InputError(
        f"Found no labelled images in {spec.location}. It needs a label table beside the images, or one "
        "folder of images per class; archives must be unpacked."
    )
