"""DICOM images, as a viewer shows them."""

import importlib
import io
import math
import struct
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from robustbench_med.core.errors import needs_extra
from robustbench_med.data.images.original import SIGMOID_REACH, FileValues, Window
from robustbench_med.data.limits import check_pixels
from robustbench_med.data.volumes import NOT_SUPPORTED

MAGIC_ENDS = 132  # bytes: a preamble of 128, and then DICM
_FAULTS = (AttributeError, RuntimeError, TypeError, EOFError, IndexError, OverflowError, struct.error)
_IMPORTING = threading.Lock()  # images are decoded by threads


class _Display(NamedTuple):
    """An image's values, with the two that a viewer shows as black and as white."""

    values: NDArray[Any]
    black: float
    white: float
    before_window: FileValues
    revision: int = 1  # see `Picture`


def _pydicom() -> Any:
    """Import pydicom with its decoders.

    GDCM tries `import dl`, a module of Python 2, and breaks on a user's folder or file of that name.
    """
    with _IMPORTING, needs_extra("dicom", "A DICOM image"):
        if not sys.modules.get("pydicom"):
            users_module = sys.modules.get("dl")
            sys.modules["dl"] = None  # type: ignore[assignment]  # so that importing it fails
            try:
                importlib.import_module("pydicom")
            finally:
                del sys.modules["dl"]
                if users_module:
                    sys.modules["dl"] = users_module
        return sys.modules["pydicom"]


def is_dicom(start: bytes) -> bool:
    """Whether a file that begins with these bytes is DICOM."""
    return start[MAGIC_ENDS - 4 : MAGIC_ENDS] == b"DICM"


def patient_id(path: Path) -> str:
    """The PatientID in a file's header; empty if there is none. Decoding reports an unreadable file."""
    header = _header_of(path, ["PatientID"])
    return str(header.get("PatientID") or "").strip() if header else ""


def file_is_in_hounsfield(path: Path) -> bool:
    """Whether a file is a DICOM whose values are Hounsfield units. Its pixels are not read."""
    header = _header_of(path)
    if header:
        _lift_functional_groups(header)
    return bool(header) and _is_in_hounsfield(header)


def spacing_of_file(path: Path) -> float | None:
    """The side of a DICOM file's pixels in mm, if it states that. Its pixels are not read."""
    header = _header_of(path)
    return _spacing(header) if header else None


def _spacing(header: Any) -> float | None:
    """The side of a square with a pixel's area, in mm. None if the spacing is left out, blank or 0."""
    place = header
    for groups in ("SharedFunctionalGroupsSequence", "PerFrameFunctionalGroupsSequence"):
        if header.get(groups) and header[groups][0].get("PixelMeasuresSequence"):
            place = header[groups][0].PixelMeasuresSequence[0]
    with suppress(TypeError, ValueError):
        between_rows, between_columns = map(float, place.get("PixelSpacing"))
        if 0 < between_rows < math.inf and 0 < between_columns < math.inf:
            return math.sqrt(between_rows * between_columns)
    return None


def _is_in_hounsfield(header: Any) -> bool:
    """A CT's rescaling gives Hounsfield units, unless it names another type or the image is a scout view."""
    is_ct_slice = header.get("Modality") == "CT" and "LOCALIZER" not in (header.get("ImageType") or ())
    unit = header.get("RescaleType") or ("HU" if is_ct_slice else "")
    is_rescaled = header.get("RescaleSlope") is not None and header.get("RescaleIntercept") is not None
    return is_rescaled and unit == "HU" and str(header.get("PhotometricInterpretation")).startswith("MONO")


def _header_of(path: Path, tags: list[str] | None = None) -> Any:
    """A file's header, or just some tags of it; None if it is no DICOM or cannot be read."""
    with suppress(OSError), path.open("rb") as file:
        if is_dicom(file.read(MAGIC_ENDS)):
            pydicom = _pydicom()
            file.seek(0)
            with suppress(pydicom.errors.InvalidDicomError, ValueError, *_FAULTS):
                return pydicom.dcmread(file, stop_before_pixels=True, specific_tags=tags)
    return None


def decode_dicom(data: bytes) -> tuple[NDArray[np.uint8], int, FileValues]:
    """A DICOM file's pixels, H×W or H×W×3, the revision of the rules that they need, and its own values.

    The modality transform comes first, then the first VOI table or window or else the image's own range, and
    last the presentation shape. A ValueError says why a file cannot be read.
    """
    pydicom = _pydicom()
    try:
        header: Any = pydicom.dcmread(io.BytesIO(data))
        check_pixels(header.Columns, header.Rows)
        if int(header.get("NumberOfFrames") or 1) > 1:
            raise ValueError(f"a DICOM of several frames, and {NOT_SUPPORTED}; save one image per file")
        stored = _stored_values(header)
        is_enhanced = _lift_functional_groups(header)
        display = _display(stored, header)
        is_monochrome1 = header.PhotometricInterpretation == "MONOCHROME1"
        is_inverse = display.values.ndim == 2 and header.get("PresentationLUTShape") == "INVERSE"
        pixels = _eight_bits(display, is_monochrome1 or is_inverse)  # a file with both means it once
        revision = 2 if is_enhanced or (is_inverse and not is_monochrome1) else display.revision
        window = _from_dark_to_bright(display.before_window.window, is_monochrome1 or is_inverse)
        deep = FileValues(display.before_window.values, window, _is_in_hounsfield(header), _spacing(header))
        return pixels, revision, deep
    except (pydicom.errors.InvalidDicomError, *_FAULTS) as error:
        raise ValueError(" ".join(str(error).split())) from error


def _lift_functional_groups(header: Any) -> bool:
    """Move an enhanced file's rescaling and window to the top of its header, and say if that sets its greys.

    A rescaling alone does not: without a window or table, the image's own range is shown.
    """
    before = _display_tags(header)
    for groups in ("SharedFunctionalGroupsSequence", "PerFrameFunctionalGroupsSequence"):
        for name in ("PixelValueTransformationSequence", "FrameVOILUTSequence"):
            if header.get(groups) and header[groups][0].get(name):
                header.update(header[groups][0][name][0])
    return bool(_has_window(header) or header.get("VOILUTSequence")) and _display_tags(header) != before


def _display_tags(header: Any) -> list[object]:
    defaults = {"RescaleSlope": 1, "RescaleIntercept": 0}
    names = (*defaults, "ModalityLUTSequence", "WindowCenter", "WindowWidth", "VOILUTSequence")
    return [header.get(name, defaults.get(name)) for name in names]


def _has_window(header: Any) -> bool:
    return header.get("WindowCenter") is not None and header.get("WindowWidth") is not None


def _stored_values(header: Any) -> NDArray[Any]:
    """Decompress the pixels. Lossy forms go to Pillow, so that installing another decoder moves no pixel."""
    from pydicom import uid
    from pydicom.pixels.decoders.base import get_decoder
    from pydicom.pixels.utils import pixel_array

    syntax, plugin = header.file_meta.TransferSyntaxUID, ""
    if syntax.is_compressed:
        plugins = get_decoder(syntax).available_plugins
        if not plugins:
            raise ValueError(f"{syntax.name} needs a decoder: pip install python-gdcm pylibjpeg[openjpeg]")
        lossy = syntax == uid.JPEGBaseline8Bit or (syntax == uid.JPEG2000 and header.SamplesPerPixel == 1)
        plugin = "pillow" if lossy and "pillow" in plugins else ""
    return np.asarray(pixel_array(header, decoding_plugin=plugin))


def _display(stored: NDArray[Any], header: Any) -> _Display:
    from pydicom.pixels import processing

    if header.PhotometricInterpretation == "PALETTE COLOR":
        colours = processing.apply_color_lut(stored, header)
        _, _, bits = header.RedPaletteColorLookupTableDescriptor
        if bits == 8 and colours.itemsize > 1 and colours.max() <= 255:  # in the lower half of 16 bits
            return _without_window(colours, 0, 255)._replace(revision=2)
        return _without_window(colours, 0, np.iinfo(colours.dtype).max)
    if stored.ndim == 3:
        return _without_window(stored, 0, 2**header.BitsStored - 1)
    values = processing.apply_modality_lut(stored, header)
    if header.get("VOILUTSequence"):
        return _through_voi_table(np.rint(values).astype(np.int64), header)
    if _has_window(header):
        with np.errstate(over="ignore"):
            black, white = processing.apply_windowing(np.array([-1e12, 1e12]), header)
            windowed = processing.apply_windowing(values, header)
        return _Display(windowed, black, white, FileValues(values, _stated_window(header)))
    return _without_window(values, values.min(), values.max())


def _without_window(values: NDArray[Any], black: float, white: float) -> _Display:
    window = Window(float(black), float(white) if white != black else float(black) + 1)
    return _Display(values, black, white, FileValues(values, window))


def _stated_window(header: Any) -> Window:
    """The first window in a header, by the formulas of DICOM PS3.3 C.11.2.1."""
    centre, width = (float(np.ravel(header.get(name))[0]) for name in ("WindowCenter", "WindowWidth"))
    function = str(header.get("VOILUTFunction", "LINEAR")).upper()
    if function == "SIGMOID":
        return Window(centre - SIGMOID_REACH * width, centre + SIGMOID_REACH * width, is_sigmoid=True)
    if function == "LINEAR":
        centre, width = centre - 0.5, (width - 1) or 1
    return Window(centre - width / 2, centre + width / 2)


def _from_dark_to_bright(window: Window, inverted: bool) -> Window:
    """The window whose `black` is what a viewer shows as dark, in a file or a table that inverts too."""
    table = window.table
    if table is not None:
        table = 255 - table if inverted else table
        inverted = bool(table[0] > table[-1])
        table = table[::-1] if inverted else table
    black, white = (window.white, window.black) if inverted else (window.black, window.white)
    return Window(black, white, window.is_sigmoid, table)


def _through_voi_table(values: NDArray[np.int64], header: Any) -> _Display:
    """Apply the first VOI table. pydicom indexes one of 8-bit entries in 8 bits, which wraps."""
    table = header.VOILUTSequence[0]
    count, first_value, bits = table.LUTDescriptor
    count, entries, is_packed = count or 2**16, table.LUTData, False
    if isinstance(entries, bytes):
        is_packed = len(entries) < 2 * count
        order = "<" if header.file_meta.TransferSyntaxUID.is_little_endian else ">"
        entries = np.frombuffer(entries, np.uint8 if is_packed else f"{order}u2")
    positions = values - first_value
    would_wrap = bits == 8 and not is_packed and positions.max() > 255
    greys = np.rint(255 * (np.asarray(entries)[:count] / (2**bits - 1)).clip(0, 1)).astype(np.uint8)
    before = FileValues(values, Window(first_value, first_value + max(len(greys) - 1, 1), table=greys))
    looked_up = np.take(entries, positions.clip(0, count - 1))
    return _Display(looked_up, 0, 2**bits - 1, before, 2 if would_wrap else 1)


def _eight_bits(display: _Display, inverted: bool) -> NDArray[np.uint8]:
    span = float(display.white) - float(display.black)
    brightness = (display.values.astype(np.float64) - display.black) / (span or 1)
    return np.asarray(np.rint(255 * (1 - brightness if inverted else brightness).clip(0, 1)), np.uint8)
