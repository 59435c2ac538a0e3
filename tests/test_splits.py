import numpy as np
import pandas as pd
import pytest
from helpers import dataset

from robustbench_med import RobustmedWarning
from robustbench_med.core.groups import merge_groups
from robustbench_med.data.splits import make_splits


def table(seed):
    rng = np.random.default_rng(seed)
    groups = rng.integers(1500, size=3000)
    labels = rng.choice(["a", "b", "c"], 1500, p=[0.7, 0.2, 0.1])[groups]
    return pd.DataFrame({"label": labels, "group": groups.astype(str)})


@pytest.mark.parametrize("seed", range(4))
def test_splits_are_stratified_and_keep_groups_whole(seed):
    rows = table(seed)
    rows["split"] = make_splits(rows.label.tolist(), rows.group.tolist(), seed)
    assert rows.groupby("group").split.nunique().max() == 1
    shares = pd.crosstab(rows.label, rows.split, normalize="index")
    for split, share in {"train": 0.63, "val": 0.07, "test": 0.3}.items():
        assert shares[split].to_numpy() == pytest.approx(share, abs=0.015)


def test_splits_depend_on_the_seed_and_not_on_row_order():
    rows = table(0)
    shuffled = rows.sample(frac=1, random_state=0)
    first = make_splits(rows.label.tolist(), rows.group.tolist(), 0)
    assert (make_splits(shuffled.label.tolist(), shuffled.group.tolist(), 0) == first[shuffled.index]).all()
    assert (make_splits(rows.label.tolist(), rows.group.tolist(), 1) != first).mean() > 0.3


def test_a_missing_validation_part_comes_from_training():
    own = ["train"] * 100 + ["test"] * 50
    splits = make_splits(["a"] * 150, list(map(str, range(150))), 0, own)
    assert (splits[100:] == "test").all()
    assert ((splits == "val").sum(), (splits == "train").sum()) == (10, 90)


def test_groups_join_through_any_column():
    lesions, patients = ["l1", "l1", "l2", "", ""], ["", "p1", "p1", "", ""]
    assert merge_groups(list("abcde"), [lesions, patients]) == list("aaade")


@pytest.mark.slow
def test_ham10000_is_split_by_lesion(ham10000):
    data = dataset(ham10000)
    assert data.classes == ("akiec", "bcc", "bkl", "df", "mel", "nv", "vasc")
    assert np.bincount(data.labels).tolist() == [327, 514, 1099, 115, 1113, 6705, 142]
    assert not data.ordinal
    rows = pd.read_csv(ham10000 / "HAM10000_metadata.csv").set_index("image_id").loc[data.ids]
    rows = rows.assign(split=data.splits, content=data.content)
    assert rows.groupby("lesion_id").split.nunique().max() == 1
    assert rows.groupby("content").split.nunique().max() == 1
    twins = sorted(rows.index[rows.content.duplicated(keep=False)])
    assert twins == ["ISIC_0024366", "ISIC_0024777", "ISIC_0029861", "ISIC_0029938"]
    # Stored checkpoints rely on this very split.
    assert data.record.split_digest == "159c352e63af85e5c73e55f60cc2a79c"


@pytest.mark.slow
def test_splitting_ham10000_by_image_warns_of_the_leak(ham10000):
    with pytest.warns(RobustmedWarning, match=r"LEAK: splitting by image gives 1,0\d\d of 3,004"):
        dataset(ham10000, split_by="image")
