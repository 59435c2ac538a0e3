import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import dataset, make_class_folders, save_image
from PIL import Image

from robustbench_med import InputError, RobustmedWarning

IDS = ["007", "0709652336e2", "123456789012", "1e5"]
ROWS = list(zip(IDS, ["NA", "None", "NA", "mel"], strict=True))


@pytest.fixture
def images():
    for index, name in enumerate(IDS):
        save_image(f"data/images/{name}.png", index)


def write_table(header, rows, *, separator=",", above="", end="\n"):
    lines = [separator.join(row) + end for row in (header, *rows)]
    Path("data/labels.csv").write_bytes((above + "".join(lines)).encode())


def labelled(data):
    return [(name, data.classes[label]) for name, label in zip(data.ids, data.labels, strict=True)]


@pytest.mark.parametrize(
    ("header", "rows", "options"),
    [
        (["image", "label"], ROWS, {}),
        (["Image ID", "LABEL"], ROWS, {"separator": ";", "above": "\ufeff", "end": "\r\n"}),
        (["id", "dx"], ROWS, {"separator": "\t", "above": "Labels, final\n\n"}),
        (["image", "label"], ROWS, {"above": "label\n"}),
        (["filename", "class"], [(f" {name}.png ", f" {label}") for name, label in ROWS], {}),
        (["image", "label", ""], [(*ROWS[0], ""), ("", "", ""), (), *ROWS[1:]], {}),
    ],
)
def test_label_tables_read_the_same_however_they_are_saved(images, header, rows, options):
    write_table(header, rows, **options)
    assert labelled(dataset("data")) == labelled(dataset("data/labels.csv")) == ROWS


def test_columns_and_images_can_be_named(images):
    Path("elsewhere").mkdir()
    pd.DataFrame(ROWS, columns=["scan", "finding"]).assign(eye=list("aabc")).to_parquet("elsewhere/t.parquet")
    named = {"id_column": "scan", "label_column": "Finding", "group_column": "eye", "images": "data"}
    data = dataset("elsewhere/t.parquet", **named)
    assert labelled(data) == ROWS
    assert data.groups == ["007", "007", *IDS[2:]]


@pytest.mark.parametrize(
    ("header", "rows", "message"),
    [
        (["image", "label", "grade"], [(*row, "1") for row in ROWS], "label, grade.*--label-column"),
        (["scan", "label"], ROWS, "--id-column"),
        (
            ["image", "label"],
            [*ROWS, ("gone", "NA"), ("lost", "NA")],
            r"(?s)2 of the 6 images.*gone \(missing\).*lost",
        ),
        (["image", "label"], [*ROWS, ("007.png", "mel")], "another label in rows 2, 6"),
        (["image", "label"], [ROWS[0], (), (IDS[1], "")], "empty in row 4"),
        (["image", "label"], [*ROWS[1:], ("007", "Mel")], "letter case"),
        (["image", "label"], [(*row, "extra") for row in ROWS], "line 2"),
        (["image", "label", "Label"], [(*row, "x") for row in ROWS], "more than one column"),
        (["image", "label", "split"], [(*row, "fold1") for row in ROWS], "row 2: the split 'fold1'"),
        (["image", "label"], [(IDS[0], "2"), (IDS[1], "2.00E+00")], "only in spelling"),
        (["image", "label"], [(IDS[0], "\u00e9"), (IDS[1], "e\u0301")], "only in spelling"),
        (["image", "label"], [], "no rows"),
    ],
)
def test_a_bad_table_is_refused_with_its_cause(images, header, rows, message):
    write_table(header, rows)
    with pytest.raises(InputError, match=message):
        dataset("data/labels.csv")


def test_an_id_that_fits_different_files_is_refused(images):
    save_image("data/masks/007.png", 99)
    write_table(["image", "label"], ROWS)
    with pytest.raises(InputError, match=r"images/007\.png, masks/007\.png"):
        dataset("data")


def test_numeric_classes_sort_as_numbers(images):
    write_table(["image", "grade"], zip(IDS, ["10", "2.0", "2", "-1"], strict=True))
    assert dataset("data").classes == ("-1", "2", "10")


@pytest.mark.parametrize("grades", [("none", "mild", "mild", "severe"), ("0", "1", "4", "4")])
def test_an_order_of_grades_is_never_guessed(images, grades):
    write_table(["image", "grade"], zip(IDS, grades, strict=True))
    with pytest.raises(InputError, match="--grades"):
        dataset("data", ordinal=True)
    order = (grades[0], grades[1], "between", grades[3])
    assert dataset("data", grades=order).labels[[0, 1, 3]].tolist() == [0, 1, 3]


def test_a_split_column_is_kept(images):
    splits = ["Train", "validation", "test", "test"]
    write_table(["image", "label", "split"], [(*row, s) for row, s in zip(ROWS, splits, strict=True)])
    assert dataset("data").splits.tolist() == ["train", "val", "test", "test"]


def test_ham10000_from_kaggle_and_dataverse_are_the_same_dataset():
    names = [f"ISIC_{index:07d}" for index in range(6)]
    table = pd.DataFrame({"lesion_id": list("aabbcd"), "image_id": names, "dx": ["nv"] * 4 + ["mel"] * 2})
    for index, name in enumerate(names):
        save_image(f"dataverse/{name}.jpg", index)
        save_image(f"dataverse/{name}_segmentation.png", 99)
        for folder in ("HAM10000_images_part", "ham10000_images_part"):
            save_image(f"kaggle/{folder}_{index % 2 + 1}/{name}.jpg", index)
    table.to_csv("dataverse/HAM10000_metadata", index=False)
    table[::-1].to_csv("kaggle/HAM10000_metadata.csv", index=False)
    Path("kaggle/hmnist_8_8_L.csv").write_text("pixel0000,label\n1,2\n")
    kaggle, dataverse = dataset("kaggle"), dataset("dataverse")
    assert kaggle.record.fingerprint == dataverse.record.fingerprint
    assert kaggle.record.split_digest == dataverse.record.split_digest
    assert len(set(kaggle.groups)) == 4


@pytest.mark.slow
def test_aptos2019_is_ordinal_and_keeps_identical_images_together(real_data):
    retina = np.load(real_data / "medmnist" / "retinamnist.npz")
    grades = retina["train_labels"].ravel()
    chosen = np.flatnonzero(grades != 3)[:60]
    chosen = np.concatenate([chosen, chosen[:20]])
    ids = [f"{index:010d}e{index % 10}" for index in range(len(chosen))]
    for folder in ("train_images", "test_images"):
        Path("aptos", folder).mkdir(parents=True)
    for name, image in zip(ids, retina["train_images"][chosen], strict=True):
        Image.fromarray(image).resize((90, 60)).save(f"aptos/train_images/{name}.png")
    save_image(f"aptos/test_images/{ids[0]}.png", 0)
    pd.DataFrame({"id_code": ids, "diagnosis": grades[chosen]}).to_csv("aptos/train.csv", index=False)
    pd.DataFrame({"id_code": ids[:1]}).to_csv("aptos/test.csv", index=False)

    data = dataset("aptos")
    assert (data.record.name, data.ordinal, data.classes) == ("APTOS2019", True, tuple("01234"))
    assert data.ids == ids
    assert data.labels.tolist() == grades[chosen].tolist()
    assert data.splits[60:].tolist() == data.splits[:20].tolist()
    assert dataset(data.record.spec.location).record == data.record


def test_class_folders_skip_what_is_not_an_image_of_the_set():
    make_class_folders("data", 2)
    for path in ("data/mild/._0.png", "data/__MACOSX/mild/0.png", "data/.git/a.png", "data/cover.png"):
        save_image(path, 0)
    save_image("data/mild/more/2.JPG", 1)
    Path("data/mild/loop").symlink_to("..")
    with pytest.warns(RobustmedWarning, match=r"cover\.png"):
        data = dataset("data")
    assert data.classes == ("healthy", "mild", "severe")
    assert np.bincount(data.labels).tolist() == [2, 3, 2]


def test_class_folders_below_splits_keep_their_split():
    make_class_folders("data/Train", 10)
    make_class_folders("data/test", 2, seed=1)
    shutil.rmtree("data/test/healthy")
    data = dataset("data")
    assert [len(data.rows(split)) for split in ("train", "val", "test")] == [27, 3, 4]
    assert data.labels[data.rows("test")].tolist() == [1, 1, 2, 2]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (["images/1.png", "images/2.png"], "one class"),
        (["train/a/1.png", "extra/a/1.png"], "extra"),
        (["a/train/1.png", "b/train/1.png"], "split folders on top"),
        (["Training Set/a/1.png", "Test Set/a/1.png"], "look like splits"),
        (["1.png"], "no labelled images"),
        ([], "does not exist"),
    ],
)
def test_an_unclear_folder_is_refused(files, message):
    for name in files:
        save_image(f"data/{name}", 0)
    with pytest.raises(InputError, match=message):
        dataset("data")


def test_a_limit_samples_all_classes(folders):
    data = dataset(folders)
    few, more = data.rows("all", 20), data.rows("all", 40)
    assert set(data.labels[few]) == {0, 1, 2}
    assert set(few) < set(more)


def test_a_workbook_reads_like_a_csv(images):
    with pd.ExcelWriter("data/labels.xlsx") as book:
        pd.DataFrame({"notes": ["graded twice"]}).to_excel(book, sheet_name="Read me", index=False)
        pd.DataFrame([*ROWS[:2], (None, None), *ROWS[2:]], columns=["Image", "Label"]).to_excel(
            book, startrow=2, index=False
        )
        book.sheets["Sheet1"]["A1"] = "Labels, final"
    Path("data/~$labels.xlsx").write_text("Excel's lock")
    assert labelled(dataset("data")) == ROWS


def test_one_hot_columns_are_classes(images):
    marks = [("1.0", "0.0"), ("0.0", "1.0"), ("0.0", "1.0"), ("1.0", "0.0")]
    write_table(["image", "MEL", "NV"], [(name, *row) for name, row in zip(IDS, marks, strict=True)])
    assert [label for _, label in labelled(dataset("data"))] == ["MEL", "NV", "NV", "MEL"]
    assert dataset("data", grades=("nv", "mel")).labels.tolist() == [1, 0, 0, 1]
    write_table(["image", "MEL", "NV"], [(IDS[0], "1", "0"), (IDS[1], "1", "1")])
    with pytest.raises(InputError, match="row 3 does not mark exactly one class"):
        dataset("data/labels.csv")


def test_masks_are_not_images_of_the_set():
    for name in ("benign/b (1)", "benign/b (1)_mask", "benign/b (1)_mask_1", "normal/n", "normal/masks/n"):
        save_image(f"data/{name}.png", 0)
    assert dataset("data").ids == ["benign/b (1).png", "normal/n.png"]


def test_an_unknown_patient_is_not_one_patient(images):
    patients = ["NA", "NA", "p7", "P7"]
    write_table(["image", "label", "Patient No."], [(*row, p) for row, p in zip(ROWS, patients, strict=True)])
    assert dataset("data").groups == [*IDS[:3], IDS[2]]


def test_a_mistyped_column_never_falls_back_to_class_folders(images):
    save_image("data/more/x.png", 9)
    write_table(["image", "finding"], ROWS)
    with pytest.raises(InputError, match="Did you mean 'finding'"):
        dataset("data", label_column="findng")
