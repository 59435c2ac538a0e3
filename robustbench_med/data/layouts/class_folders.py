"""Class folders: `CLASS/image`, or `train|val|test/CLASS/image`."""

import re
from pathlib import Path

from robustbench_med.core.caveats import caveat
from robustbench_med.core.console import note
from robustbench_med.core.errors import InputError, listing
from robustbench_med.data.images.files import ImageFiles, find_files, find_images, has_image_suffix
from robustbench_med.data.source import SPLIT_NAMES, Source
from robustbench_med.data.spec import Reading

_MASK = re.compile(
    r"(^|/)(mask|segmentation)s?/|[-_ ](mask|segmentation|seg)([-_ ]?\d+)?\.\w+$", re.IGNORECASE
)


def read(spec: Reading) -> Source | None:
    """One folder of images per class, with or without train, val and test folders above them."""
    root = Path(spec.location).resolve()
    everything, outdated = list(find_images(root)), []
    if spec.as_released and not all(map(has_image_suffix, everything)):
        everything = list(filter(has_image_suffix, everything))
        outdated = ["DICOM files without a suffix are left out"]
    found = [path for path in everything if not _MASK.search(path)]
    if masks := len(everything) - len(found):
        note(f"Left out {masks:,} file(s) that are named as masks.")
    tops = sorted({path.split("/")[0] for path in found if "/" in path})
    others = [top for top in tops if top.lower() not in SPLIT_NAMES]
    if sum(bool(re.search(r"(?<![a-z])(train|val|test)", top.lower())) for top in others) > 1:
        raise InputError(
            f"The folders of {root} ({listing(others)}) look like splits. Name them train, val and test."
        )
    if others and others != tops:
        raise InputError(
            f"{root} has both split folders and other folders of images ({listing(others)}). "
            "Move those away, or give --data one split's folder."
        )
    depth = 0 if others else 1
    paths = [path for path in found if path.count("/") > depth]
    labels = [path.split("/")[depth] for path in paths]
    if not paths:
        return None
    if len(set(labels)) == 1:
        raise InputError(
            f"All the images of {root} are in one folder, '{labels[0]}', so they have one class. "
            "Give --data the folder that holds the class folders, or a label table."
            + (" To segment, pass: --task segmentation" if masks else "")
        )
    if nested := [path for path in paths if path.split("/")[depth + 1].lower() in SPLIT_NAMES]:
        raise InputError(f"{root / nested[0]} has its split below its class. Put the split folders on top.")
    if loose := [path for path in found if path.count("/") <= depth]:
        caveat(f"Left out {len(loose):,} image(s) in no class folder.", f"They are {listing(loose, 3)}.")
    known, folders = set(everything), {path.rpartition("/")[0] for path in paths}
    if unread := [
        path for path in find_files(root) if path not in known and path.rpartition("/")[0] in folders
    ]:
        note(f"Left out {len(unread):,} file(s) that are no images in a known format: {listing(unread, 3)}.")
    return Source(
        name=root.name,
        location=str(root),
        ids=paths,
        labels=labels,
        images=ImageFiles(root, paths),
        paths=paths,
        root=root,
        origin="its class folders",
        outdated=outdated,
        splits=[SPLIT_NAMES[path.split("/")[0].lower()] for path in paths] if depth else None,
    )
