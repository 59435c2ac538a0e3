"""Invented copies of the layouts in which masks are published. In each, `lesion(n)` is image n's truth."""

import json
from pathlib import Path

import numpy as np
from helpers import dataset
from PIL import Image

SIDE = 32
SEGMENTATION = ("--task", "segmentation", "--size", SIDE)


def box(left, top, width, height):
    area = np.zeros((SIDE, SIDE), bool)
    area[top : top + height, left : left + width] = True
    return area


def lesion_box(number):
    return 2 + number % 7, 3 + number % 5, 7 + number % 3, 11


def lesion(number):
    return box(*lesion_box(number))


def save(path, pixels):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    image = pixels if isinstance(pixels, Image.Image) else Image.fromarray(np.asarray(pixels, np.uint8))
    image.save(path)


def scan(path, number):
    save(path, 100 * lesion(number) + np.random.default_rng(number).integers(60, size=(SIDE, SIDE)))


def make_pairs(draw, count=6, image="data/images/{}.png", mask="data/masks/{}.png"):
    for number in range(count):
        scan(image.format(number), number)
        save(mask.format(number), draw(number))
    return "data"


def read_masks(location="data", **options):
    """The classes, and the masks in the order of their ids."""
    data = dataset(location, **{"task": "segmentation", **options})
    return data.classes, data.masks[data.rows("all")]


def make_nnunet(labels=None):
    for number in range(8):
        part = "Tr" if number < 5 else "Ts"
        scan(f"data/images{part}/case_{number}_0000.png", number)
        save(f"data/labels{part}/case_{number}.png", lesion(number) + 2 * box(0, 28, SIDE, 4))
    labels = labels or {"background": 0, "lesion": 1, "ignore": 2}
    Path("data/dataset.json").write_text(json.dumps({"labels": labels, "file_ending": ".png"}))
    return "data"


def polygon(left, top, width, height):
    return [[left, top, left + width, top, left + width, top + height, left, top + height]]


def coco_content(numbers):
    """As Roboflow writes it, with a heading as category 0."""
    return {
        "images": [{"id": n, "file_name": f"{n}.png", "height": SIDE, "width": SIDE} for n in numbers],
        "annotations": [
            {"image_id": n, "category_id": 1, "segmentation": polygon(*lesion_box(n))} for n in numbers
        ],
        "categories": [
            {"id": 0, "name": "findings", "supercategory": "none"},
            {"id": 1, "name": "tumour", "supercategory": "findings"},
        ],
    }


def make_coco():
    for part, numbers in (("test", range(3)), ("train", range(3, 6)), ("valid", range(6, 8))):
        for number in numbers:
            scan(f"data/{part}/{number}.png", number)
        Path(f"data/{part}/_annotations.coco.json").write_text(json.dumps(coco_content(numbers)))
    return "data"
