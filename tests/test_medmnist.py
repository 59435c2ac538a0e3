import functools
import http.server
import shutil
import socket
import threading
from pathlib import Path

import numpy as np
import pytest
from helpers import dataset

from robustbench_med import InputError


@pytest.fixture
def _fresh_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("ROBUSTMED_CACHE", str(tmp_path / "cache"))


@pytest.fixture
def mirror(_fresh_cache, monkeypatch, tmp_path):
    """The folder that a local server offers in place of MedMNIST's."""
    folder = tmp_path / "mirror"
    folder.mkdir()
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        monkeypatch.setenv("ROBUSTMED_MEDMNIST_URL", f"http://127.0.0.1:{server.server_port}")
        yield folder
        server.shutdown()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "channels", "classes", "ordinal"),
    [("retinamnist", 3, tuple("01234"), True), ("breastmnist", 1, ("malignant", "normal, benign"), False)],
)
def test_an_official_file_keeps_its_pixels_and_split_even_if_renamed(
    real_data, name, channels, classes, ordinal
):
    shutil.copy(real_data / "medmnist" / f"{name}.npz", "download (1).npz")
    data, arrays = dataset("download (1).npz", size=None), np.load("download (1).npz")
    assert (data.record.name, data.classes, data.ordinal) == (name, classes, ordinal)
    for split in ("train", "val", "test"):
        expected = arrays[f"{split}_images"].reshape(-1, 28, 28, channels).transpose(0, 3, 1, 2)
        assert np.array_equal(data.images(data.rows(split)), expected)
        assert np.array_equal(data.labels[data.rows(split)], arrays[f"{split}_labels"].ravel())


@pytest.mark.slow
def test_a_name_is_downloaded_once(real_data, mirror):
    shutil.copy(real_data / "medmnist" / "retinamnist.npz", mirror)
    assert len(dataset("RetinaMNIST").ids) == 1600
    (mirror / "retinamnist.npz").unlink()
    assert dataset("retinamnist").record.spec.location == "retinamnist"


def test_a_download_with_the_wrong_checksum_is_not_kept(mirror):
    (mirror / "dermamnist_224.npz").write_text("<html>Please sign in</html>")
    with pytest.raises(InputError, match="wrong checksum"):
        dataset("dermamnist_224")
    assert not list(Path("cache/medmnist").iterdir())


@pytest.mark.usefixtures("_fresh_cache")
def test_being_offline_says_how_to_get_the_file(monkeypatch):
    with socket.socket() as ours:  # bound but not listening, so it refuses connections
        ours.bind(("127.0.0.1", 0))
        monkeypatch.setenv("ROBUSTMED_MEDMNIST_URL", f"http://127.0.0.1:{ours.getsockname()[1]}")
        with pytest.raises(InputError, match=r"offline.*get retinamnist\.npz"):
            dataset("retinamnist")


@pytest.mark.parametrize(
    ("images", "labels", "message"),
    [
        (np.zeros((4, 28, 28), np.uint8), np.eye(4, dtype=int), "one-hot"),
        (np.zeros((4, 28, 28, 28), np.uint8), np.arange(4), "2-D images"),
        (np.zeros((4, 28, 28)), np.arange(4), "uint8"),
        (np.zeros((4, 28, 28), np.uint8), np.arange(3), "4 test images but 3 labels"),
        (np.zeros((4, 28, 28), np.uint8), np.arange(4) / 2, "class indices"),
    ],
)
def test_other_arrays_are_refused(images, labels, message):
    np.savez("own.npz", test_images=images, test_labels=labels)
    with pytest.raises(InputError, match=message):
        dataset("own.npz")


def test_a_truncated_file_is_refused():
    Path("own.npz").write_bytes(b"PK\x03\x04 and no more")
    with pytest.raises(InputError, match="damaged"):
        dataset("own.npz")
