"""The forms of label tables that are built in: lists, studies, readers, CheXpert's paths."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, dataset
from PIL import Image

from robustbench_med import InputError
from robustbench_med.data.names import NameIndex

pytestmark = pytest.mark.filterwarnings("ignore::robustbench_med.RobustmedWarning")
FINDINGS = {"task": "multi-label"}


def noise(*paths):
    for path in map(Path, paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        rng = np.random.default_rng(list(str(path).encode()))
        Image.fromarray(rng.integers(256, size=(8, 8), dtype=np.uint8)).save(path, "PNG")


def table(path, header, rows):
    pd.DataFrame(rows, columns=header.split(",")).to_csv(path, index=False)
    return path


def numbered(header, values):
    """A table with a row for each value, and its images."""
    noise(*(f"{number}.png" for number in range(len(values))))
    return table("labels.csv", f"image,{header}", [[number, *row] for number, row in enumerate(values)])


def marks(data):
    return dict(zip(data.classes, data.labels.T.tolist(), strict=True))


LISTS = [["mass", " edema"], ["edema"], [], ["it's a/b, é"]]
OF_LISTS = {"edema": [1, 1, 0, 0], "it's a/b, é": [0, 0, 0, 1], "mass": [1, 0, 0, 0]}


@pytest.mark.parametrize(
    "write",
    [
        str,
        json.dumps,
        lambda names: pd.Series(names, dtype=object).to_json(orient="values"),
        lambda names: str(tuple(names)),
        lambda names: str(np.array(names)),
        lambda names: str(list(np.array(names))),
    ],
)
def test_a_list_in_a_cell_is_its_findings(write):
    assert marks(dataset(numbered("labels", [[write(names)] for names in LISTS]))) == OF_LISTS


def test_lists_in_parquet_and_in_a_data_frame_file():
    noise(*(f"{number}.png" for number in range(4)))
    pd.DataFrame({"image": range(4), "labels": LISTS}).to_parquet("labels.parquet")
    assert marks(dataset("labels.parquet", **FINDINGS)) == OF_LISTS


def test_a_list_of_marks_is_not_a_list_of_names():
    data = dataset(numbered("labels", [["[0, 1, 1]"], ["[1, 0, 0]"], ["[0, 0, 0]"]]))
    assert marks(data) == {"0": [0, 1, 0], "1": [1, 0, 0], "2": [1, 0, 0]}


def test_an_empty_cell_among_lists_is_asked_about():
    path = numbered("labels", [["['a', 'b']"], [""], ["[]"]])
    with pytest.raises(InputError, match=r"no list in row 3.*--blank"):
        dataset(path)
    assert marks(dataset(path, blank="unknown"))["a"] == [1, -1, 0]
    assert marks(dataset(path, blank="absent"))["a"] == [1, 0, 0]


@pytest.mark.parametrize("options", [{}, FINDINGS])
def test_brackets_in_a_class_stop_the_command(options):
    with pytest.raises(InputError, match=r"brackets, such as .*\[edema.*--map-labels"):
        dataset(numbered("labels", [["[edema, mass]"], ["[edema]"]]), **options)


def test_brackets_that_are_meant_stay():
    path = numbered("label", [["[0-9]"], ["Mass (benign)"]])
    assert dataset(path, map_labels={"[0-9]": "[0-9]"}).classes == ("[0-9]", "Mass (benign)")


@pytest.mark.parametrize("values", [["1", "0", "1-", "1-"], ["", "1-", "", "1-"], ["1", "0", "u", "u"]])
@pytest.mark.parametrize("listed", [None, "Edema"])
def test_a_misspelt_mark_does_not_drop_its_finding(values, listed):
    path = numbered("Mass,Edema", [[row % 2, value] for row, value in enumerate(values)])
    with pytest.raises(InputError, match=f"'Edema' is not 1, 0, -1 or blank in row .* '{values[3]}'"):
        dataset(path, label_column=listed, **FINDINGS)


def chexpert(folder):
    for split, patients in (("train", range(8)), ("valid", range(8, 12))):
        paths = [
            f"{split}/patient{number:05}/study1/view{view}.jpg" for number in patients for view in (1, 2)
        ]
        noise(*(f"{folder}/{path}" for path in paths))
        rows = [[f"CheXpert-v1.0/{path}", row % 2, row // 2 % 2] for row, path in enumerate(paths)]
        table(f"{folder}/{split}.csv", "Path,Edema,Fracture", rows)


@pytest.mark.parametrize(
    ("folder", "images"), [("CheXpert-v1.0", None), ("up/archive", None), ("up/archive", "up")]
)
def test_chexperts_paths_and_patients(folder, images):
    chexpert(folder)
    data = dataset(f"{folder}/valid.csv", images=images, **FINDINGS)
    assert data.files[3] == Path(folder, "valid/patient00009/study1/view2.jpg").resolve()
    assert data.patients == [f"patient{number:05}" for number in range(8, 12) for _ in range(2)]


def test_the_tables_of_the_splits_are_read_together():
    chexpert("data")
    data = dataset("data", **FINDINGS)
    assert data.splits.tolist() == ["train"] * 16 + ["val"] * 8
    assert marks(data)["Edema"] == [0, 1] * 12
    assert dataset(data.record.spec.location, **FINDINGS).record == data.record


def test_a_splits_folder_is_never_taken_for_the_tables_own():
    noise("test/a/1.png", "test/a/2.png")
    path = table("test/labels.csv", "image,label", [["train/a/1.png", "x"], ["train/a/2.png", "y"]])
    with pytest.raises(InputError, match="None of the images"):
        dataset(path)


def test_many_files_of_one_name_are_found_without_a_search_for_each():
    paths = [f"train/patient{number}/view.jpg" for number in range(10_000)]
    index = NameIndex(paths)
    assert index.ending_in("patient77/view") == [paths[77]]
    assert index.like_any(f"CheXpert/{path}" for path in paths) == set(paths)


@pytest.fixture
def studies():
    """Six studies of three patients, with two images each. Edema is in every second study."""
    labels, images = [], []
    for study in range(6):
        labels.append([10 + study // 2, 500 + study, study % 2, ["", 0, 1, -1, "", 1][study], 0])
        for view in "ab":
            noise(f"files/p{10 + study // 2}/s{500 + study}/{study}{view}.jpg")
            images.append(
                [f"{study}{view}", 500 + study, 10 + study // 2, ["train", "validate", "test"][study // 2]]
            )
    table("labels.csv", "subject_id,study_id,Edema,Support Devices,No Finding", labels)
    table("split.csv", "dicom_id,study_id,subject_id,split", images)


@pytest.mark.parametrize(
    ("path", "options"),
    [
        ("labels.csv", {"id_column": "study_id"}),
        ("split.csv", {"id_column": "dicom_id", "metadata": "labels.csv"}),
    ],
)
def test_a_studys_labels_are_those_of_its_images(studies, path, options):
    data = dataset(path, **options, **FINDINGS)
    assert [file.stem for file in data.files] == [f"{study}{view}" for study in range(6) for view in "ab"]
    assert marks(data) == {
        "Edema": [0, 0, 1, 1] * 3,
        "Support Devices": [0, 0, 0, 0, 1, 1, -1, -1, 0, 0, 1, 1],
    }
    assert data.splits.tolist() == ["train"] * 4 + ["val"] * 4 + ["test"] * 4
    assert data.patients == ["10"] * 4 + ["11"] * 4 + ["12"] * 4


def test_a_study_without_a_patient_stays_in_one_split(studies):
    Path("split.csv").unlink()
    noise("files/p10/s500/0a_mask.png")
    data = dataset(table("labels.csv", "id,label", [[f"s{500 + study}", study % 2] for study in range(6)]))
    assert (len(data.ids), len(set(data.groups)), any(data.patients)) == (12, 6, False)


def test_images_whose_study_has_no_labels_are_not_taken_for_healthy(studies):
    pd.read_csv("labels.csv")[:5].to_csv("labels.csv", index=False)
    options = {"id_column": "dicom_id", "metadata": "labels.csv", **FINDINGS}
    with pytest.raises(InputError, match=r"no labels for 2 of the 12 images.*--skip-unreadable"):
        dataset("split.csv", **options)
    assert len(dataset("split.csv", skip_unreadable=True, **options).ids) == 10


def test_advice_names_no_option_that_was_given(studies):
    with pytest.raises(InputError, match="which column is the label") as refusal:
        dataset("split.csv", id_column="dicom_id", **FINDINGS)
    assert "--task" not in str(refusal.value)
    with pytest.raises(InputError, match=r"None of the images.*names such as p10/s500/0a\.jpg") as refusal:
        dataset(table("other.csv", "name,label", [["x", 1]]), id_column="name", images="files")
    assert "--" not in str(refusal.value)


@pytest.fixture
def readers():
    """Of three readers, as many find a mass in an image as its number says. All find edema in the last."""
    noise(*(f"{image}.png" for image in range(4)))
    wide = [
        [image, f"R{reader}", int(reader < image), int(image == 3)]
        for image in range(4)
        for reader in range(3)
    ]
    boxes = [
        [image, reader, name]
        for image, reader, mass, edema in wide
        for name in ["Mass"] * 2 * mass + ["Edema"] * edema or ["No finding"]
    ]
    table("wide.csv", "image_id,rad_id,Mass,Edema", wide)
    table("boxes.csv", "image_id,rad_id,label", boxes)


@pytest.mark.parametrize("path", ["wide.csv", "boxes.csv"])
@pytest.mark.parametrize(
    ("rule", "mass"),
    [(None, [0, 0, 1, 1]), ("majority", [0, 0, 1, 1]), ("any", [0, 1, 1, 1]), ("all", [0, 0, 0, 1])],
)
def test_each_reader_has_one_vote(readers, path, rule, mass):
    data = dataset(path, consensus=rule, **FINDINGS)
    assert marks(data) == {"Mass": mass, "Edema": [0, 0, 0, 1]}
    assert any("readers give it" in sentence for sentence in data.caveats)


def test_a_tie_is_asked_about_and_then_unknown(readers):
    pd.read_csv("wide.csv").query("rad_id != 'R2'").to_csv("two.csv", index=False)
    with pytest.raises(InputError, match=r"rows 4, 5 .*As many readers find Mass.*--consensus"):
        dataset("two.csv", **FINDINGS)
    assert marks(dataset("two.csv", consensus="majority", **FINDINGS))["Mass"] == [0, -1, 1, 1]


def test_rows_without_a_reader_need_a_rule(readers):
    pd.read_csv("boxes.csv").drop(columns="rad_id").to_csv("boxes.csv", index=False)
    with pytest.raises(InputError, match="--consensus any"):
        dataset("boxes.csv", **FINDINGS)
    assert marks(dataset("boxes.csv", consensus="any", **FINDINGS))["Mass"] == [0, 1, 1, 1]


def test_a_readers_2_does_not_drop_its_finding(readers):
    Path("wide.csv").write_text(Path("wide.csv").read_text().replace("R0,1", "R0,2"))
    with pytest.raises(InputError, match=r"'Mass' is not 1, 0, -1 or blank .* '2'"):
        dataset("wide.csv", **FINDINGS)


def test_the_consensus_on_a_class():
    noise(*(f"{image}.png" for image in range(4)))
    rows = [
        [image, *vote]
        for image, votes in enumerate(["aaa", "abb", "abc", "bbb"])
        for vote in enumerate(votes)
    ]
    path = table("labels.csv", "image,grader,label", rows)
    with pytest.raises(InputError, match=r"2\.png.*No class has a majority"):
        dataset(path)
    for rule, expected in (("majority", {"0": "a", "1": "b", "3": "b"}), ("all", {"0": "a", "3": "b"})):
        data = dataset(path, consensus=rule)
        assert dict(zip(data.ids, data.label_texts, strict=True)) == expected
        assert any(f"Left out {4 - len(expected)} of 4" in sentence for sentence in data.caveats)


@pytest.mark.parametrize("options", [{}, {"label_column": "finding"}])
def test_a_long_table_is_not_taken_for_readers(options):
    noise("0.png", "1.png")
    rows = [[0, "edema", 1], [0, "mass", 0], [1, "edema", 0], [1, "mass", 0]]
    with pytest.raises(InputError, match=r"long form.*docs/data\.md"):
        dataset(table("labels.csv", "image,finding,label", rows), consensus="any", **options, **FINDINGS)


def test_a_long_table_is_named_and_the_docs_recipe_reads_it():
    noise(*(f"data/stage_2_train/ID_{image:04x}.png" for image in range(6)))
    rows = [
        [f"ID_{image:04x}_{name}", int(image % every == 0)]
        for image in range(6)
        for name, every in (("epidural", 3), ("any", 2))
    ]
    table("data/stage_2_train.csv", "ID,Label", rows)
    with pytest.raises(InputError, match=r"ID_0000 with 'epidural'.*long form.*'Long tables'"):
        dataset("data", **FINDINGS)
    section = (ROOT / "docs/data.md").read_text(encoding="utf-8").partition("### Long tables")[2]
    Path("data/long.py").write_text(section.partition("```python")[2].partition("```")[0])
    data = dataset("data/long.py:dataset", **FINDINGS)
    assert marks(data) == {"any": [1, 0, 1, 0, 1, 0], "epidural": [1, 0, 0, 1, 0, 0]}


def test_tables_in_the_folders_of_splits_are_pointed_to():
    for split in ("Training", "Test"):
        noise(*(f"data/{split}_Set/images/{image}.png" for image in (1, 2)))
        table(f"data/{split}_Set/{split}_Labels.csv", "ID,DR,ARMD", [[1, 1, 1], [2, 0, 0]])
    with pytest.raises(InputError, match=r"--data \S+Test_Labels\.csv"):
        dataset("data", **FINDINGS)
    with pytest.raises(InputError, match="--task multi-label"):
        dataset("data/Test_Set")
    assert marks(dataset("data/Test_Set", **FINDINGS)) == {"DR": [1, 0], "ARMD": [1, 0]}


@pytest.mark.parametrize(
    "location", ["data", "data/a/1.nii.gz", "data/b", "data/by_id.csv", "data/by_path.csv"]
)
def test_volumes_are_refused_as_such(location):
    for path in map(Path, ("data/a/1.nii.gz", "data/b/2.nrrd")):
        path.parent.mkdir(parents=True)
        path.write_bytes(bytes(400))
    if location.endswith(".csv"):
        table(location, "image,label", [["1" if "id" in location else "a/1.nii.gz", "a"]])
    with pytest.raises(InputError, match="3-D is not supported yet"):
        dataset(location)


def test_a_tiff_of_several_pages_is_a_volume():
    path = numbered("label", [["a"], ["b"]])
    page = Image.open("0.png")
    page.save("0.tif", save_all=True, append_images=[page])
    Path("0.png").unlink()
    with pytest.raises(InputError, match="3-D is not supported yet"):
        dataset(path)


@pytest.mark.slow
def test_a_folder_called_dl_does_not_break_dicom():
    from pydicom.data import get_testdata_file

    Path("dl").mkdir()
    shutil.copy(get_testdata_file("CT_small.dcm", download=False), "ct.dcm")
    code = (
        "from robustbench_med.data.images.decode import open_picture\n"
        "print(open_picture(open('ct.dcm', 'rb').read()).image.size)\n"
        "import dl"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)
    assert (done.returncode, done.stdout.strip()) == (0, "(128, 128)"), done.stderr
