"""Registers MedMNIST-C's corruptions as `dataset/name`, with the parameters in medmnist_c.toml."""

from robustbench_med.core.names import medmnist_c_levels
from robustbench_med.corruptions import artefacts, blur, colour, digital, noise
from robustbench_med.corruptions.registry import CORRUPTIONS, SEVERITIES, Corruption, Operation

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
_ON_HOST = dict.fromkeys(["jpeg_compression", "characters"], SEVERITIES)

for _dataset, _table in medmnist_c_levels().items():
    for _name, _levels in _table.items():
        CORRUPTIONS[f"{_dataset}/{_name}"] = Corruption(
            f"{_dataset}/{_name}",
            _OPERATIONS[_name],
            tuple(_levels),
            _NEEDS.get(_name, ()),
            _ON_HOST.get(_name, ()),
        )
