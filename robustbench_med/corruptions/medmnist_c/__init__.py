"""MedMNIST-C's corruptions (Di Salvo, Doerrich and Ledig, 2024), registered as `dataset/name`.

Each of its 12 datasets has its own list and parameters, which are in levels.toml. The operations are
ImageNet-C's where MedMNIST-C defines them alike. Each is an `Operation`; see registry.py for its arguments.
"""

from robustbench_med.core.names import medmnist_c_levels
from robustbench_med.corruptions.imagenet_c import blur, digital, noise
from robustbench_med.corruptions.medmnist_c import artefacts, colour, resolution
from robustbench_med.corruptions.registry import CORRUPTIONS, SEVERITIES, Corruption, Operation

_OPERATIONS: dict[str, Operation] = {
    "gaussian_noise": noise.gaussian_noise,
    "speckle_noise": noise.speckle_noise,
    "impulse_noise": noise.impulse_noise,
    "shot_noise": noise.shot_noise,
    "defocus_blur": blur.defocus_blur,
    "motion_blur": blur.motion_blur,
    "jpeg_compression": digital.jpeg_compression,
    "pixelate": resolution.box_pixelate,
    "zoom_blur": resolution.centred_zoom_blur,
    "gaussian_blur": resolution.windowed_gaussian_blur,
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


def _register_all() -> None:
    for dataset, levels_by_name in medmnist_c_levels().items():
        for name, levels in levels_by_name.items():
            CORRUPTIONS[f"{dataset}/{name}"] = Corruption(
                name=f"{dataset}/{name}",
                operation=_OPERATIONS[name],
                levels=tuple(levels),
                pictures_from=artefacts.INKS_FROM if name == "stain_deposit" else None,
                uses_opencv=name == "characters",
                on_host=SEVERITIES if name in ("jpeg_compression", "characters") else (),
            )


_register_all()
