"""An invented copy for each row of docs/public.md.

Each function writes one into the working folder, and returns the figures that its row's command must give.
"""

import json
import re
import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import timm
import torch
import torchvision
from helpers import ROOT, save_image
from mask_layouts import SIDE, box, lesion, make_coco, make_nnunet, save, scan
from PIL import Image
from segmenters import blocks, write
from test_foreign_outputs import save_onnx
from test_mask_layouts import TOP, TRUTH, make_public
from test_public_checkpoints import mobilevit
from test_public_pixels import dicom
from test_public_pixels import noise as twelve_bit_noise
from test_table_forms import chexpert, noise, table

COPIES = {}


def copy_of(name):
    def register(build):
        COPIES[name] = build
        return build

    return register


def recipe(page, heading):
    """The first block of Python below a heading of the docs."""
    text = (ROOT / "docs" / page).read_text(encoding="utf-8")
    return re.search(rf"# {heading}\n.*?```python\n(.*?)```", text, re.DOTALL)[1]


def dicom_file(path, number):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    dicom(path, twelve_bit_noise(number))


# One class for each image

ISIC_IDS = [f"ISIC_{number:07}" for number in range(12)]
LESION_IDS = [f"HAM_{number // 2:07}" for number in range(12)]
DIAGNOSES = ["nv"] * 6 + ["mel"] * 4 + ["bkl"] * 2


@copy_of("HAM10000")
def ham10000():
    for number, name in enumerate(ISIC_IDS):
        save_image(f"HAM10000/HAM10000_images_part_{1 + number % 2}/{name}.jpg", number)
    columns = {"lesion_id": LESION_IDS, "image_id": ISIC_IDS, "dx": DIAGNOSES, "dx_type": "histo"}
    columns |= {"age": 45.0, "sex": "female", "localization": "back"}
    pd.DataFrame(columns).to_csv("HAM10000/HAM10000_metadata.csv", index=False)
    table("HAM10000/hmnist_8_8_L.csv", "pixel0000,label", [[1, 2]])
    return {"images": 12, "groups": 6, "classes": {"bkl": 2, "mel": 4, "nv": 6}}


@copy_of("APTOS2019")
def aptos2019():
    ids = [f"{number:010}e2" for number in range(12)]  # as the real ones may, these look like numbers
    for number, name in enumerate(ids):
        save_image(f"APTOS2019/{'train' if number < 11 else 'test'}_images/{name}.png", number)
    table("APTOS2019/train.csv", "id_code,diagnosis", [[ids[number], number % 5] for number in range(11)])
    table("APTOS2019/test.csv", "id_code", [[ids[11]]])
    table("APTOS2019/sample_submission.csv", "id_code,diagnosis", [[ids[11], 0]])
    return {"images": 11, "classes": {"0": 3, "1": 2, "2": 2, "3": 2, "4": 2}}


@copy_of("MedMNIST")
def medmnist():
    splits, arrays, rng = {"train": 11, "val": 5, "test": 5}, {}, np.random.default_rng(0)
    for split, count in splits.items():
        arrays[f"{split}_images"] = rng.integers(256, size=(count, 28, 28, 3), dtype=np.uint8)
        arrays[f"{split}_labels"] = np.arange(count, dtype=np.uint8)[:, None] % 5
    np.savez("retinamnist.npz", **arrays)
    once = dict.fromkeys("01234", 1)
    return {"counts": {"train": dict.fromkeys("01234", 2) | {"0": 3}, "val": once, "test": once}}


@copy_of("ISIC 2018, task 3")
def isic_task_3():
    prefix = "ISIC2018_Task3_Training"
    for number, name in enumerate(ISIC_IDS):
        save_image(f"{prefix}_Input/{name}.jpg", number)
    Path(f"{prefix}_GroundTruth").mkdir()
    one_hot = pd.get_dummies(pd.Series(DIAGNOSES, ISIC_IDS).str.upper(), dtype=float)
    one_hot.to_csv(f"{prefix}_GroundTruth/{prefix}_GroundTruth.csv", index_label="image")
    rows = [[name, lesion_id, "histopathology"] for name, lesion_id in zip(ISIC_IDS, LESION_IDS, strict=True)]
    table(f"{prefix}_LesionGroupings.csv", "image,lesion_id,diagnosis_confirm_type", rows)
    return {"images": 12, "groups": 6, "classes": {"BKL": 2, "MEL": 4, "NV": 6}}


@copy_of("MURA")
def mura():
    """Six patients with a negative study of one view. Two also have a positive one of three views."""
    lines = ["path,label"]
    for patient, label in [*((patient, 0) for patient in range(6)), (0, 1), (1, 1)]:
        study = ("XR_HAND/patient{:05}/study1_negative/", "XR_WRIST/patient{:05}/study1_positive/")[label]
        folder = f"MURA-v1.1/valid/{study.format(11185 + patient)}"
        noise(*(f"{folder}image{view + 1}.png" for view in range(1 + 2 * label)))
        lines.append(f"{folder},{label}")
    Path("MURA-v1.1/valid_labeled_studies.csv").write_text("\n".join(lines))
    Path("MURA-v1.1/valid_image_paths.csv").write_text("\n".join(map(str, Path().rglob("image*.png"))))
    return {"images": 12, "groups": 6, "classes": {"0": 6, "1": 6}}


# Several findings


@copy_of("ChestX-ray14")
def chestxray14():
    findings, rows = ["No Finding", "Effusion", "Effusion|Mass", "Edema|Effusion|Mass"], []
    for number in range(12):
        patient, visit = divmod(number, 2)
        name = f"{patient + 1:08}_{visit:03}.png"
        noise(f"ChestXray14/images_00{1 + number // 6}/images/{name}")
        rows.append([name, findings[number % 4], visit, patient + 1, 50 + patient, "MF"[patient % 2], "PA"])
    header = "Image Index,Finding Labels,Follow-up #,Patient ID,Patient Age,Patient Gender,View Position"
    table("ChestXray14/Data_Entry_2017.csv", header, rows)
    table(
        "ChestXray14/BBox_List_2017.csv",
        "Image Index,Finding Label,Bbox [x,y,w,h]",
        [[name, "Mass", *"1234"]],
    )
    Path("ChestXray14/test_list.txt").write_text(name)
    return {"images": 12, "groups": 6, "classes": {"Edema": 3, "Effusion": 9, "Mass": 6}}


@copy_of("CheXpert")
def chexpert_download():
    chexpert("CheXpert-v1.0")
    for split in ("train", "valid"):
        rows = pd.read_csv(f"CheXpert-v1.0/{split}.csv").assign(Sex="Female", Age=60)
        rows["No Finding"] = np.where(rows.Edema + rows.Fracture, np.nan, 1)
        rows["Support Devices"] = np.resize([1, -1, 0, np.nan], len(rows))
        rows.to_csv(f"CheXpert-v1.0/{split}.csv", index=False)
    train = {"Edema": 8, "Fracture": 8, "Support Devices": 4}
    val = {"Edema": 4, "Fracture": 4, "Support Devices": 2}
    return {"images": 24, "groups": 12, "counts": {"train": train, "val": val}}


@copy_of("MIMIC-CXR-JPG")
def mimic():
    labels, images = [], []
    for number in range(6):
        patient, study = 10000000 + number // 2, 50000000 + number
        labels.append([patient, study, number % 2, ["", 0, 1, -1, "", 1][number], ""])
        for view in "ab":
            noise(f"mimic/files/p10/p{patient}/s{study}/{number}-{view}.jpg")
            images.append([f"{number}-{view}", study, patient, ("train", "validate", "test")[number // 2]])
    table(
        "mimic/mimic-cxr-2.0.0-chexpert.csv", "subject_id,study_id,Edema,Support Devices,No Finding", labels
    )
    table("mimic/mimic-cxr-2.0.0-split.csv", "dicom_id,study_id,subject_id,split", images)
    with_devices = {"train": 0, "val": 2, "test": 2}
    counts = {split: {"Edema": 2, "Support Devices": count} for split, count in with_devices.items()}
    return {"images": 12, "groups": 3, "counts": counts}


def readings(folder):
    """Each of three readers' marks for two findings. Of the 8 images, 4 and 2 have those by a majority."""
    for number in range(8):
        dicom_file(f"{folder}/train/{number:032x}.dicom", number)
        for reader in range(3):
            marks = {"Cardiomegaly": int(reader < number % 4), "Nodule/Mass": int(number < 2)}
            yield f"{number:032x}", f"R{reader + 1}", marks


@copy_of("VinDr-CXR")
def vindr():
    rows = [
        [image, reader, *marks.values(), int(not any(marks.values()))]
        for image, reader, marks in readings("VinDr-CXR")
    ]
    Path("VinDr-CXR/annotations").mkdir()
    header = "image_id,rad_id,Cardiomegaly,Nodule/Mass,No finding"
    table("VinDr-CXR/annotations/image_labels_train.csv", header, rows)
    return {"images": 8, "classes": {"Cardiomegaly": 4, "Nodule/Mass": 2}}


@copy_of("VinDr-CXR on Kaggle")
def vindr_boxes():
    rows = []
    for image, reader, marks in readings("VinBigData"):
        boxes = [["Cardiomegaly", 3, reader, 1, 1, 5, 5]] * marks["Cardiomegaly"]
        boxes += [["Nodule/Mass", 8, reader, left, 2, left + 2, 4] for left in (0, 4)] * marks["Nodule/Mass"]
        rows += [[image, *drawn] for drawn in boxes or [["No finding", 14, reader, "", "", "", ""]]]
    table("VinBigData/train.csv", "image_id,class_name,class_id,rad_id,x_min,y_min,x_max,y_max", rows)
    return {"images": 8, "classes": {"Cardiomegaly": 4, "Nodule/Mass": 2}}


@copy_of("RSNA haemorrhage")
def rsna():
    rows = []
    for number in range(12):
        dicom_file(f"rsna/stage_2_train/ID_{number:09x}.dcm", number)
        rows += [
            [f"ID_{number:09x}_{name}", int(number % every == 0)]
            for name, every in (("epidural", 4), ("any", 2))
        ]
    table("rsna/stage_2_train.csv", "ID,Label", rows)
    Path("rsna/long.py").write_text(recipe("data.md", "Long tables"))
    return {"images": 12, "classes": {"any": 6, "epidural": 3}}


# Masks. In the images, every foreground class is brighter than the background.


def share_of(masks, name="foreground"):
    return {"images": len(masks), "pixel_shares": {"background": 1 - masks.mean(), name: masks.mean()}}


def split_as(name="foreground", **sizes):
    """The counts of a split in which every image has a lesion."""
    return {"counts": {split: {"background": size, name: size} for split, size in sizes.items()}}


@copy_of("ISIC 2018, task 1")
def isic_task_1():
    for number, part in enumerate(["Training"] * 4 + ["Validation"] + ["Test"] * 3):
        name = ISIC_IDS[number]
        scan(f"ISIC2018/ISIC2018_Task1-2_{part}_Input/{name}.jpg", number)
        save(f"ISIC2018/ISIC2018_Task1_{part}_GroundTruth/{name}_segmentation.png", 255 * TRUTH[number])
    return share_of(TRUTH) | split_as(train=4, val=1, test=3)


@copy_of("DRIVE")
def drive():
    make_public("DRIVE")
    for number in range(21, 25):
        scan(f"DRIVE/training/images/{number}_training.tif", number)
        save(f"DRIVE/training/1st_manual/{number}_manual1.gif", 255 * lesion(number))
        save(f"DRIVE/training/mask/{number}_training_mask.gif", 255 * box(1, 1, 30, 30))
    return share_of(np.stack([*TRUTH, *map(lesion, range(21, 25))])) | split_as(train=4, test=8)


@copy_of("HRF")
def hrf():
    make_public("HRF")
    return share_of(TRUTH)


@copy_of("CHASE_DB1")
def chase():
    make_public("CHASEDB1")
    scan("CHASEDB1/Image_00R.jpg", 8)
    save("CHASEDB1/Image_00R_1stHO.png", 255 * lesion(8))
    return share_of(np.stack([*TRUTH, lesion(8)])) | {"groups": 8}


@copy_of("BUSI")
def busi():
    make_public("BUSI")
    save("BUSI/normal/normal (1).png", np.full((SIDE, SIDE), 30))
    save("BUSI/normal/normal (1)_mask.png", 0 * TOP)
    return share_of(np.stack([*TRUTH, 0 * TOP]))


@copy_of("GlaS")
def glas():
    make_public("GlaS")
    rows = [[f"train_{number}", number // 2, (" benign", " malignant")[number // 4]] for number in range(8)]
    table("GlaS/Grade.csv", "name,patient ID, grade (GlaS)", rows)
    return share_of(TRUTH, "gland") | {"groups": 4}


@copy_of("Montgomery")
def montgomery():
    make_public("Montgomery")
    return share_of(TRUTH)


@copy_of("REFUGE")
def refuge():
    discs = blocks(with_core=True)
    for number, levels in enumerate(discs):
        name = f"Glaucoma/g{number:04}" if number < 2 else f"Non-Glaucoma/n{number:04}"
        save(f"Training400/{name}.jpg", 30 + 100 * levels)
        save(f"Annotation-Training400/Disc_Cup_Masks/{name}.bmp", np.array([255, 128, 0])[levels])
    shares = {name: (discs == level).mean() for level, name in enumerate(["background", "rim", "cup"])}
    return {"images": 6, "pixel_shares": shares}


@copy_of("SIIM-ACR")
def siim():
    """A row for each part of a lesion. Runs go down the columns, and start from the last one's end."""
    save("data/images/1.2.276.8.png", np.full((SIDE, SIDE), 30))
    rows = [["1.2.276.8", " -1"]]
    for number, truth in enumerate(TRUTH):
        scan(f"data/images/1.2.276.{number}.png", number)
        for part in (truth & TOP, truth & ~TOP):
            edges = np.flatnonzero(np.diff(part.T.ravel())) + 1
            rows.append([f"1.2.276.{number}", "".join(f" {run}" for run in np.diff([0, *edges]))])
    table("data/train-rle.csv", "ImageId, EncodedPixels", rows)
    exec(recipe("masks.md", "Run lengths"), {})
    return share_of(np.stack([*TRUTH, 0 * TOP]))


GLIOMA_PATIENTS = [f"TCGA_CS_494{number // 2}" for number in range(8)]


@copy_of("Glioma slices on Kaggle")
def glioma_download():
    for number, patient in enumerate(GLIOMA_PATIENTS):
        name = f"kaggle_3m/{patient}_19960909/{patient}_19960909_{(1, 10)[number % 2]}"
        scan(f"{name}.tif", number)
        save(f"{name}_mask.tif", 255 * TRUTH[number])
    rows = [[patient, 2, 67] for patient in GLIOMA_PATIENTS[::2]]
    table("kaggle_3m/data.csv", "Patient,gender,age_at_initial_pathologic", rows)
    return share_of(TRUTH) | {"groups": 4}


@copy_of("Glioma slices with a table")
def glioma_with_table():
    rows = []
    for number, patient in enumerate(GLIOMA_PATIENTS):
        scan(f"glioma/images/{patient}_{number:02}.jpg", number)
        save(f"glioma/masks/{patient}_{number:02}.png", 255 * TRUTH[number])
        rows.append([f"{patient}_{number:02}.jpg", "tumour", patient, "CS", number, 67])
    save(f"glioma/images/{patient}_08.jpg", np.full((SIDE, SIDE), 30))
    save(f"glioma/masks/{patient}_08.png", 0 * TOP)
    rows.append([f"{patient}_08.jpg", "none", patient, "CS", 8, 67])
    table("glioma/labels.csv", "image,label,patient,site,slice,age", rows)
    return share_of(np.stack([*TRUTH, 0 * TOP])) | {"groups": 4}


@copy_of("nnU-Net")
def nnunet():
    Path(make_nnunet()).rename("Dataset001_Lesions")
    shares = {"background": 28 / 32 - TRUTH.mean(), "lesion": TRUTH.mean(), "ignore": 4 / 32}
    return {"pixel_shares": shares} | split_as("lesion", train=5, test=3)


@copy_of("COCO")
def coco():
    Path(make_coco()).rename("coco")
    return share_of(TRUTH, "tumour") | split_as("tumour", train=3, val=2, test=3)


# Predictions


@copy_of("Camelyon17")
def camelyon17():
    """Each file numbers its own patches from 0, and has the given number of wrong predictions first."""
    accuracies = []
    for seed, (name, count, wrong) in enumerate([("id_val", 100, 2), ("val", 120, 12), ("test", 160, 32)]):
        rng, ids = np.random.default_rng(seed), np.arange(count)
        labels = rng.integers(2, size=count)
        logits = np.where((ids < wrong) == labels, -1, 1) * rng.uniform(0.5, 4, count)
        columns = {"label": labels, "pred1": 1 / (1 + np.exp(-logits)), "logit0": -logits / 2}
        pd.DataFrame(columns | {"logit1": logits / 2, "id": ids}).to_csv(f"{name}_outputs.csv", index=False)
        accuracies.append(1 - wrong / count)
    return {"accuracies": accuracies}


# Models. The data is labelled by the owner's own loop, so any other preprocessing gives other figures.


def pictures(count, width, height):
    """Smooth patches of colour, with no symmetry."""
    rng = np.random.default_rng(0)
    coarse = rng.integers(256, size=(count, 5, 7, 3), dtype=np.uint8)
    return [Image.fromarray(pixels).resize((width, height), Image.Resampling.BICUBIC) for pixels in coarse]


@torch.no_grad()
def classified_by(predict, head, images, classes=("benign", "malignant")):
    """Put each of 8 images in the folder of its predicted class, but for the two least certain ones.

    `head` is the last layer. It is first rescaled, so that an untrained network tells the images apart.
    """
    margins = predict(images).diff().ravel()
    head.bias[1] -= margins.quantile(0.5)
    for parameter in head.parameters():
        parameter *= 2 / margins.std()
    logits = predict(images)
    labels = logits.argmax(1)
    least_certain = logits.diff().ravel().abs().argsort()[:2]
    labels[least_certain] = 1 - labels[least_certain]
    for number, (image, label) in enumerate(zip(images, labels, strict=True)):
        save(f"data/{classes[label]}/{number}.png", image)
    return {"n": 8, "accuracy": 0.75, "nll": torch.nn.functional.cross_entropy(logits, labels).item()}


def state_dict_with_pipeline(network, source):
    Path("pipeline.py").write_text(source)
    pipeline = runpy.run_path("pipeline.py")["validation"]

    def predict(images):
        return network.eval()(torch.stack([pipeline(image) for image in images]))

    expected = classified_by(predict, network.fc, pictures(8, 120, 90))
    torch.save(network.state_dict(), "best.pth")
    return expected


@copy_of("timm")
def timm_classifier():
    source = "import timm\nvalidation = timm.data.create_transform(64, crop_pct=0.9, mean=[0.5] * 3)\n"
    return state_dict_with_pipeline(timm.create_model("resnet18", num_classes=2), source)


@copy_of("torchvision")
def torchvision_classifier():
    source = (
        "from torchvision.models import ResNet18_Weights\n"
        "validation = ResNet18_Weights.DEFAULT.transforms(crop_size=64, resize_size=72)\n"
    )
    return state_dict_with_pipeline(torchvision.models.resnet18(num_classes=2), source)


@copy_of("transformers")
def transformers_classifier():
    from transformers import AutoImageProcessor

    network = mobilevit().eval()
    processor = AutoImageProcessor.from_pretrained(Path("hub").rename("finetuned"))

    def predict(images):
        return network(**processor(images=images, return_tensors="pt")).logits

    expected = classified_by(predict, network.classifier, pictures(8, 224, 224), ("a", "b"))
    network.save_pretrained("finetuned")
    return expected


@copy_of("torchxrayvision")
def torchxrayvision_mock():
    """The mock's logit of Light is the mean of its one channel over 100, and that of Dark is the opposite."""
    greys = np.arange(100, 160, 5)
    is_light = greys > 127
    for grey in greys:
        save(f"data/{grey}.png", np.full((SIDE, SIDE), grey))
    rows = [[f"{grey}.png", int(not light), int(light)] for grey, light in zip(greys, is_light, strict=True)]
    table("data/labels.csv", "image,Dark,Light", rows)
    Path("model.py").write_text(
        "from test_foreign_outputs import XRayNet\ndef build():\n    return XRayNet()\n"
    )
    logits = (2 * greys / 255 - 1) * 1024 / 100  # torchxrayvision.datasets.normalize
    return {"n": 12, "auroc": 1, "nll": np.logaddexp(0, -np.abs(logits)).mean()}


@torch.no_grad()
def segmented_by(source, network_call, load, save_mask):
    """Write model.py, its weights, and three images whose masks are what the network finds in them."""
    Path("model.py").write_text(
        f"import torch\n{source}\n\ndef untrained():\n    return {network_call}.eval()\n\n"
        "def build():\n    network = untrained()\n"
        "    network.load_state_dict(torch.load('weights.pth'))\n    return network\n"
    )
    network = runpy.run_path("model.py")["untrained"]()
    for number, image in enumerate(pictures(3, 256, 256)):
        save(f"data/images/{number}.png", image)
    logits = network(torch.stack([load(f"data/images/{number}.png") for number in range(3)]))[:, 0]
    cut = logits.quantile(0.85)
    *_, last_bias = network.parameters()
    last_bias -= cut
    torch.save(network.state_dict(), "weights.pth")
    for number, found in enumerate((logits > cut).numpy()):
        save_mask(f"data/masks/{number}.png", 255 * found)
    return {"n": 3, "dice": 1}


@copy_of("MONAI")
def monai_unet():
    from monai.transforms import Compose, EnsureChannelFirst, LoadImage, ScaleIntensityRange

    load = Compose([LoadImage(), EnsureChannelFirst(), ScaleIntensityRange(0, 255, 0.0, 1.0)])
    return segmented_by(
        "from monai.networks.nets import UNet",
        "UNet(2, 3, 1, (4, 8), (2,))",
        lambda path: load(path).as_tensor(),
        lambda path, mask: save(path, mask.T),  # its loader gives the width first
    )


@copy_of("segmentation-models-pytorch (smp)")
def smp_unet():
    def load(path):
        pixels = (np.asarray(Image.open(path)) / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
        return torch.tensor(pixels, dtype=torch.float32).permute(2, 0, 1)

    call = "Unet('mobilenet_v2', encoder_depth=3, encoder_weights=None, decoder_channels=(8, 8, 8))"
    return segmented_by("from segmentation_models_pytorch import Unet", call, load, save)


@copy_of("Keras, exported to ONNX")
def keras_unet():
    """Channels last, and a sigmoid at the end. It finds all that is brighter than 70."""
    write(blocks().repeat(8, 1).repeat(8, 2))
    nodes = [("MatMul", ["x", "w"], ["sum"]), ("Sub", ["sum", "b"], ["z"]), ("Sigmoid", ["z"], ["mask"])]
    file = save_onnx(nodes, {"w": [[10]] * 3, "b": [30 * 70 / 255]}, ["batch", 256, 256, 3], ["mask"])
    Path(file).rename("unet.onnx")
    return {"n": 6, "dice": 1, "nll": np.logaddexp(0, -30 * 30 / 255)}


@copy_of("Ultralytics classifier, exported to ONNX")
def ultralytics_classifier():
    """A batch of one, and a softmax at the end. The first output is for images brighter than 70."""
    margins = np.array([10, 20, 30, -10, -20, -30])
    for margin in margins:
        save(
            f"data/{'malignant' if margin > 0 else 'benign'}/{margin}.png",
            np.full((SIDE, SIDE, 3), 70 + margin),
        )
    nodes = [("GlobalAveragePool", ["x"], ["p"]), ("Flatten", ["p"], ["f"])]
    nodes += [("Gemm", ["f", "w", "b"], ["z"]), ("Softmax", ["z"], ["output0"])]
    metadata = {"author": "Ultralytics", "task": "classify", "imgsz": json.dumps([224, 224])}
    metadata["names"] = str({0: "malignant", 1: "benign"})
    constants = {"w": [[10, 0]] * 3, "b": [-30 * 70 / 255, 0]}
    Path(save_onnx(nodes, constants, [1, 3, 224, 224], ["output0"], metadata)).rename("best.onnx")
    return {"n": 6, "accuracy": 1, "nll": np.logaddexp(0, -30 * np.abs(margins) / 255).mean()}
