"""DICOM images, as a viewer shows them."""

import io
from typing import Any

import numpy as np
from PIL import Image

from robustbench_med.core.errors import first_line, needs_extra
from robustbench_med.data.limits import check_pixels


def open_dicom(data: bytes) -> Image.Image:
    """The modality transform, then the first VOI window or table, or else the image's own range."""
    with needs_extra("dicom", "A DICOM image"):
        import pydicom
        from pydicom.pixels import processing as pixels

    try:
        header: Any = pydicom.dcmread(io.BytesIO(data))
        check_pixels(header.Columns, header.Rows)
        if int(header.get("NumberOfFrames") or 1) > 1:
            raise ValueError("a DICOM of several frames; save one image per file")
        values = header.pixel_array
        if header.PhotometricInterpretation == "PALETTE COLOR":
            values = pixels.apply_color_lut(values, header)
            low, high = 0, np.iinfo(values.dtype).max
        elif values.ndim == 3:
            low, high = 0, 2**header.BitsStored - 1
        else:
            values = pixels.apply_modality_lut(values, header)
            if header.get("VOILUTSequence"):
                values = pixels.apply_voi(np.rint(values).astype(np.int64), header)
                low, high = 0, 2 ** header.VOILUTSequence[0].LUTDescriptor[2] - 1
            elif header.get("WindowCenter") is not None and header.get("WindowWidth") is not None:
                with np.errstate(over="ignore"):
                    values, (low, high) = (
                        pixels.apply_windowing(v, header) for v in (values, np.array([-1e12, 1e12]))
                    )
            else:
                low, high = values.min(), values.max()
    except (pydicom.errors.InvalidDicomError, AttributeError, RuntimeError, TypeError, EOFError) as error:
        raise ValueError(first_line(error)) from error
    shares = (values.astype(np.float64) - low) / ((float(high) - float(low)) or 1)
    shares = 1 - shares if header.PhotometricInterpretation == "MONOCHROME1" else shares
    return Image.fromarray(np.rint(255 * shares.clip(0, 1)).astype(np.uint8))
