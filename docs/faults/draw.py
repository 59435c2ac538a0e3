"""Draws the gallery of docs/faults.md into this folder: each fault, clean and at its five levels.

The photographs are scikit-image's, and free to publish. The others are phantoms that are drawn here.
"""

from pathlib import Path

import numpy as np
import skimage.data
import torch
from PIL import Image, ImageDraw, ImageFont
from scipy import ndimage

from robustbench_med.compute.randomness import PerImageRandom
from robustbench_med.corruptions.acquisition.fault import FAULTS, Fault

TILE, CAPTION, GAP = 224, 24, 3  # pixels
SIDE = 384  # of the phantoms
CT_WINDOW = (35, 100)  # its centre and width, for the brain
DOWN, RIGHT = np.mgrid[-1 : 1 : SIDE * 1j, -1 : 1 : SIDE * 1j]


def ellipse(down: float, right: float, height: float, width: float, degrees: float = 0) -> np.ndarray:
    """The thickness of an ellipsoid: 1 at its centre, and 0 outside. The picture reaches from −1 to 1."""
    cosine, sine = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    along = (DOWN - down) * cosine + (RIGHT - right) * sine
    across = (RIGHT - right) * cosine - (DOWN - down) * sine
    return np.sqrt((1 - (along / height) ** 2 - (across / width) ** 2).clip(min=0))


def texture(grain: float | tuple[float, float], seed: int) -> np.ndarray:
    """Smooth noise with a deviation of 1, whose grain is in pixels."""
    noise = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(SIDE, SIDE)), grain)
    return noise / noise.std()


def head(
    air: float, scalp: float, skull: float, fluid: float, grey: float, white: float, lesion: float
) -> np.ndarray:
    """An axial slice of a head, with these values for its tissues."""
    brain = ellipse(0, 0, 0.76, 0.6)
    folds = abs(texture(8, 0)) + 60 * (brain - 0.75).clip(min=0) ** 2
    ventricles = ellipse(-0.05, -0.09, 0.26, 0.05, -8) + ellipse(-0.05, 0.09, 0.26, 0.05, 8)
    layers = [
        (ellipse(0, 0, 0.88, 0.72) > 0, scalp),
        (ellipse(0, 0, 0.83, 0.67) > 0, skull),
        (ellipse(0, 0, 0.78, 0.62) > 0, fluid),
        (brain > 0, white),
        ((brain > 0) & ((folds < 0.6) | (brain < 0.3)), grey),
        ((brain > 0) & (folds < 0.12), fluid),
        (ventricles > 0, fluid),
        (ellipse(0.35, 0.25, 0.1, 0.12) > 0, lesion),
    ]
    picture = np.full((SIDE, SIDE), float(air))
    for inside, value in layers:
        picture[inside] = value
    return ndimage.gaussian_filter(picture, 0.7)


def chest() -> np.ndarray:
    """A radiograph of a chest with a nodule."""
    lungs = (ellipse(-0.05, -0.4, 0.78, 0.33, -6) + ellipse(-0.05, 0.4, 0.78, 0.33, 6)) ** 0.6
    belly = ellipse(0.95, -0.35, 0.5, 0.6) + ellipse(1.05, 0.4, 0.5, 0.6)
    lungs *= (1 - 3 * belly).clip(min=0) * (1 - 1.5 * ellipse(0.3, 0.12, 0.32, 0.36)).clip(min=0.1)
    ribs = (np.sin(32 * (DOWN - 0.9 * (abs(RIGHT) - 0.25) ** 2)) > 0.35) * (ellipse(-0.05, 0, 0.9, 0.8) > 0)
    spine = (abs(RIGHT) < 0.075) * (np.sin(42 * DOWN) < 0.85)
    vessels = (abs(texture(6, 1)) < 0.15) * lungs * (1 - abs(RIGHT))
    picture = 0.04 + 0.7 * ellipse(0.3, 0, 2, 0.92) ** 0.6 - 0.48 * lungs + 0.08 * belly
    picture += 0.06 * ribs + 0.1 * spine + 0.1 * vessels + 0.15 * ellipse(-0.3, -0.45, 0.05, 0.05)
    return ndimage.gaussian_filter(picture, 1.2)


def b_mode() -> np.ndarray:
    """Ultrasound speckle, with layers, a cyst and a bright nodule."""
    echoes = np.exp(0.35 * texture((3, 30), 2)) * (1 + 2 * (DOWN < -0.88))
    echoes[ellipse(-0.25, -0.45, 0.18, 0.25) > 0] = 0.04
    echoes[ellipse(0.5, 0.35, 0.16, 0.2) > 0] = 3
    envelope = echoes * np.hypot(texture((0.8, 2), 3), texture((0.8, 2), 4))
    return (0.55 + 20 * np.log10(envelope) / 55).clip(0, 1)


def subjects() -> dict[str, np.ndarray]:
    """Each modality's picture, H×W or H×W×3."""
    around_the_disc = Image.fromarray(skimage.data.retina()[330:1030, 100:800]).reduce(2)
    return {
        "camera": np.asarray(around_the_disc) / 255,
        "pathology": skimage.data.immunohistochemistry() / 255,
        "xray": chest(),
        "ct": head(air=-1000, scalp=20, skull=1100, fluid=5, grey=40, white=28, lesion=65),
        "mri": head(air=0, scalp=0.7, skull=0.06, fluid=0.08, grey=0.48, white=0.36, lesion=0.8),
        "ultrasound": b_mode(),
    }


def tile(fault: Fault, picture: np.ndarray, level: float) -> Image.Image:
    """The picture under a fault, then windowed and resized, as a model would get it."""
    images = torch.from_numpy(np.atleast_3d(picture)).float().permute(2, 0, 1)[None].contiguous()
    images = fault.operation(images, level, PerImageRandom([0, fault.name], ["a"], images.device))
    if fault.in_hounsfield:
        images = (images - CT_WINDOW[0]) / CT_WINDOW[1] + 0.5
    pixels = (255 * images[0].clamp(0, 1)).round().byte().expand(3, -1, -1).permute(1, 2, 0)
    return Image.fromarray(pixels.numpy()).resize((TILE, TILE), Image.Resampling.LANCZOS)


def sheet(faults: list[Fault], picture: np.ndarray) -> Image.Image:
    """A row for each fault."""
    page = Image.new("RGB", (6 * (TILE + GAP) - GAP, len(faults) * (CAPTION + TILE + GAP)), "white")
    pen, font = ImageDraw.Draw(page), ImageFont.load_default(16)
    for row, fault in enumerate(faults):
        top = row * (CAPTION + TILE + GAP)
        pen.text((2, top + 3), f"{fault.name} ({fault.unit})", "black", font)
        for column, level in enumerate((fault.harmless, *fault.levels)):
            left = column * (TILE + GAP)
            page.paste(tile(fault, picture, level), (left, top + CAPTION))
            label = f"{level:g}" if column else "clean"
            pen.text((left + 5, top + CAPTION + 3), label, "white", font, stroke_width=2, stroke_fill="black")
    return page


def main() -> None:
    for modality, picture in subjects().items():
        faults = [fault for name, fault in FAULTS.items() if name.startswith(f"{modality}/")]
        sheet(faults, picture).save(Path(__file__).with_name(f"{modality}.webp"), quality=80)


if __name__ == "__main__":
    main()
