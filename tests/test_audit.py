import shutil
from pathlib import Path

import pytest
from helpers import TINY, refusal, results, robustmed, save_image

from robustbench_med.runs.folder import RunFolder


@pytest.fixture
def messy():
    for name, seed in zip("abcde", (0, 1, 2, 2, 3), strict=True):
        save_image(f"data/{name}.png", seed)
    Path("data/f.png").write_text("not a picture")
    rows = [
        "a,mild,p1,train",
        "b,mild,p1,test",
        "c,mild,p2,train",
        "d,severe,p3,test",
        "e,severe,p4,test",
        "f,mild,p5,test",
        "g,mild,p6,test",
    ]
    Path("data/labels.csv").write_text("\n".join(["image,label,Patient ID,split", *rows]))
    return "data"


def test_audit_finds_each_kind_of_fault(messy):
    found = results("audit", messy)
    assert (found["images"], found["groups"]) == (5, 4)
    assert found["counts"] == {"train": {"mild": 2, "severe": 0}, "test": {"mild": 1, "severe": 2}}
    assert found["groups_across_splits"] == [["a", "b"]]
    assert found["identical_across_splits"] == found["identical_with_conflicting_labels"] == [["c", "d"]]
    assert found["unreadable"] == {"f": "f.png (not an image)", "g": "g (missing)"}
    assert "Groups that span splits: 1 (a, b)" in robustmed("audit", messy).stdout


@pytest.mark.slow
def test_audit_of_ham10000(ham10000):
    found = results("audit", ham10000, "--size", 32)
    assert (found["images"], found["groups"], found["groups_across_splits"]) == (10015, 7470, [])
    assert sorted(map(sorted, found["identical"])) == [
        ["ISIC_0024366", "ISIC_0029861"],
        ["ISIC_0024777", "ISIC_0029938"],
    ]


def test_bad_images_are_skipped_only_on_request_and_a_leak_is_loud(messy, checkpoint):
    command = ["evaluate", "--model", checkpoint, "--data", messy, "--out", "run"]
    assert refusal(*command).endswith(
        "\n  f.png (not an image)\n  g (missing)\nReplace them, or leave them out: --skip-unreadable\n"
    )
    assert (
        "LEAK: the split that data brings gives 2 of 3 test images"
        in robustmed(*command, "--skip-unreadable").stderr
    )
    manifest = RunFolder(Path("run")).manifest()
    assert (manifest.protocol.n, manifest.data.skipped_count) == (3, 2)


def test_skipping_an_image_moves_no_other_into_the_test_split(folders):
    shutil.copytree(folders, "data")
    robustmed("train", *TINY, "--data", "data", "--epochs", 1, "--out", "model")
    robustmed("evaluate", "--model", "model", "--out", "before")
    (before,) = RunFolder(Path("before")).cells()
    for name in before.ids[:10]:
        Path("data", name).write_text("")
    robustmed("evaluate", "--model", "model", "--skip-unreadable", "--out", "after")
    assert next(RunFolder(Path("after")).cells()).ids == before.ids[10:]
