"""Registers MedMNIST-C's corruptions as `dataset/name`, with the parameters in medmnist_c.toml."""

from robustbench_med.core.storage import package_toml
from robustbench_med.corruptions import artefacts, blur, colour, digital, noise
from robustbench_med.corruptions.registry import CORRUPTIONS, Corruption, Operation

_OPERATIONS: dict[str, Operation] = {
    "pixelate": digital.box_pixelate,
    "jpeg_compression": digital.jpeg_compression,
    "gaussian_noise": noise.gaussian_noise,
    "speckle_noise": noise.speckle_noise,
    "impulse_noise": noise.impulse_noise,
    "shot_noise": noise.shot_noise,
    "defocus_blur": blur.defocus_blur,
    "motion_blur": blur.motion_blur,
    "zoom_blur": blur.centred_zoom_blur,
    "gaussian_blur": blur.windowed_gaussian_blur,
    "brightness_up": colour.scale_brightness,
    "brightness_down": colour.scale_brightness,
    "contrast_up": colour.scale_contrast,
    "contrast_down": colour.scale_contrast,
    "saturate": colour.raise_saturation,
    "gamma_corr_up": colour.gamma,
    "gamma_corr_down": colour.gamma,
    "stain_deposit": artefacts.stain_deposit,
    "bubble": artefacts.bubble,
    "black_corner": artefacts.black_corner,
    "characters": artefacts.characters,
}
_NEEDS = {"stain_deposit": ("medmnistc",), "characters": ("cv2",)}
_LEVELS = package_toml(__package__, "medmnist_c.toml")

NAMES = {dataset: [f"{dataset}/{name}" for name in table] for dataset, table in _LEVELS.items()}
CORRUPTIONS.update(
    (
        f"{dataset}/{name}",
        Corruption(f"{dataset}/{name}", _OPERATIONS[name], tuple(levels), _NEEDS.get(name, ())),
    )
    for dataset, table in _LEVELS.items()
    for name, levels in table.items()
)
