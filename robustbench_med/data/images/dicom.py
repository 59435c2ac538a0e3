"""DICOM images, as a viewer shows them."""

import io
import struct
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robustbench_med.core.errors import needs_extra
from robustbench_med.data.limits import check_pixels

Greys = NDArray[np.uint8]
Values = tuple[NDArray[Any], float, float]  # with those that are black and white
MAGIC_ENDS = 132
_FAULTS = (AttributeError, RuntimeError, TypeError, EOFError, IndexError, OverflowError, struct.error)


def is_dicom(start: bytes) -> bool:
    return start[MAGIC_ENDS - 4 : MAGIC_ENDS] == b"DICM"


def patient_id(path: Path) -> str:
    """The PatientID in a file's header; empty if there is none. Decoding reports an unreadable file."""
    with suppress(OSError), path.open("rb") as file:
        if is_dicom(file.read(MAGIC_ENDS)):
            with needs_extra("dicom", "A DICOM image"):
                import pydicom
            file.seek(0)
            with suppress(pydicom.errors.InvalidDicomError, ValueError, *_FAULTS):
                header = pydicom.dcmread(file, stop_before_pixels=True, specific_tags=["PatientID"])
                return str(header.get("PatientID") or "").strip()
    return ""


def dicom_pictures(data: bytes) -> tuple[Greys, Greys | None]:
    """The picture, and that which release 0.1.0 gave, if it gave one.

    The modality transform comes first, then the first VOI table or window or else the image's own range, and
    last the presentation shape. An enhanced file has the first two in its functional groups.
    """
    with needs_extra("dicom", "A DICOM image"):
        import pydicom

    try:
        header: Any = pydicom.dcmread(io.BytesIO(data))
        check_pixels(header.Columns, header.Rows)
        if int(header.get("NumberOfFrames") or 1) > 1:
            raise ValueError("a DICOM of several frames; save one image per file")
        stored, released = _stored_values(header), None
        dark_is_high = header.PhotometricInterpretation == "MONOCHROME1"
        with suppress(*_FAULTS, ValueError):
            released = _eight_bits(*_shown(stored, header, as_released=True), dark_is_high)
        for groups in ("SharedFunctionalGroupsSequence", "PerFrameFunctionalGroupsSequence"):
            for name in ("PixelValueTransformationSequence", "FrameVOILUTSequence"):
                if header.get(groups) and header[groups][0].get(name):
                    header.update(header[groups][0][name][0])
        shown = _shown(stored, header, as_released=False)
        inverse = shown[0].ndim == 2 and header.get("PresentationLUTShape") == "INVERSE"
        return _eight_bits(*shown, dark_is_high or inverse), released  # a file with both means it once
    except (pydicom.errors.InvalidDicomError, *_FAULTS) as error:
        raise ValueError(" ".join(str(error).split())) from error


def _stored_values(header: Any) -> NDArray[Any]:
    """Decompress the pixels. Lossy forms go to Pillow, so that installing another decoder moves no pixel."""
    from pydicom import uid
    from pydicom.pixels.decoders.base import get_decoder
    from pydicom.pixels.utils import pixel_array

    syntax, plugin = header.file_meta.TransferSyntaxUID, ""
    if syntax.is_compressed:
        if not (plugins := get_decoder(syntax).available_plugins):
            raise ValueError(f"{syntax.name} needs a decoder: pip install python-gdcm pylibjpeg[openjpeg]")
        lossy = syntax == uid.JPEGBaseline8Bit or (syntax == uid.JPEG2000 and header.SamplesPerPixel == 1)
        plugin = "pillow" if lossy and "pillow" in plugins else ""
    return np.asarray(pixel_array(header, decoding_plugin=plugin))


def _shown(values: NDArray[Any], header: Any, *, as_released: bool) -> Values:
    from pydicom.pixels import processing

    if header.PhotometricInterpretation == "PALETTE COLOR":
        colours = processing.apply_color_lut(values, header)
        narrow = header.RedPaletteColorLookupTableDescriptor[2] == 8 and not as_released
        # Entries of 8 bits may be stored in 16, in either half.
        return colours, 0, 255 if narrow and colours.max() <= 255 else np.iinfo(colours.dtype).max
    if values.ndim == 3:
        return values, 0, 2**header.BitsStored - 1
    values = processing.apply_modality_lut(values, header)
    if header.get("VOILUTSequence"):
        index, table = np.rint(values).astype(np.int64), header.VOILUTSequence[0]
        looked_up = processing.apply_voi(index, header) if as_released else _through_table(index, header)
        return looked_up, 0, 2 ** table.LUTDescriptor[2] - 1
    if header.get("WindowCenter") is not None and header.get("WindowWidth") is not None:
        with np.errstate(over="ignore"):
            low, high = processing.apply_windowing(np.array([-1e12, 1e12]), header)
            return processing.apply_windowing(values, header), low, high
    return values, values.min(), values.max()


def _through_table(values: NDArray[np.int64], header: Any) -> NDArray[Any]:
    """Apply the first VOI table. pydicom indexes one of 8-bit entries in 8 bits, which wraps."""
    table = header.VOILUTSequence[0]
    count, first, entries = table.LUTDescriptor[0] or 2**16, table.LUTDescriptor[1], table.LUTData
    if isinstance(entries, bytes):
        order = "<" if header.file_meta.TransferSyntaxUID.is_little_endian else ">"
        entries = np.frombuffer(entries, np.uint8 if len(entries) < 2 * count else f"{order}u2")
    return np.asarray(np.take(entries, (values - first).clip(0, count - 1)))


def _eight_bits(values: NDArray[Any], low: float, high: float, inverted: bool) -> Greys:
    shares = (values.astype(np.float64) - low) / ((float(high) - float(low)) or 1)
    return np.asarray(np.rint(255 * (1 - shares if inverted else shares).clip(0, 1)), np.uint8)
