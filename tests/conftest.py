import gc
import os
import shutil
import zipfile
from pathlib import Path

import pytest
import torch
from filelock import FileLock
from helpers import TINY, TINY_HEAD, lacking, make_class_folders, need_reference, robustmed

from robustbench_med.compute.allocator import settle_allocator
from robustbench_med.reports import build


def pytest_addoption(parser):
    parser.addoption("--device", default="cpu", help="where the corruption tests run, such as cuda")


@pytest.hookimpl(tryfirst=True)  # before -m chooses among the tests
def pytest_collection_modifyitems(items):
    for item in items:
        if {"real_data", "reference"} & set(getattr(item, "fixturenames", ())):
            item.add_marker(pytest.mark.slow)


def pytest_collection_finish():
    gc.freeze()  # or every full collection walks through all of torch again
    settle_allocator()


@pytest.fixture(scope="session")
def device(request):
    return torch.device(request.config.getoption("--device"))


@pytest.fixture(scope="session")
def shared(tmp_path_factory):
    """A function from a name and a maker to the path that it makes, once for all of pytest's processes."""
    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if os.environ.get("PYTEST_XDIST_WORKER") else base) / "shared"
    folder.mkdir(exist_ok=True)

    def made(name, make):
        with FileLock(folder / f"{name}.lock"):
            if not (folder / f"{name}.done").exists():
                make(folder / name)
                (folder / f"{name}.done").touch()
        return folder / name

    return made


@pytest.fixture(scope="session", autouse=True)
def _own_cache(shared):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ROBUSTMED_CACHE", str(shared("cache", Path.mkdir)))
        yield


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session", autouse=True)
def pdf_files():
    """Leave out the PDFs of reports, which take nearly all their time, in shared fixtures too."""
    draw = build.pdf_files
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(build, "pdf_files", lambda analysis, left_out: {})
        yield draw


@pytest.fixture(autouse=True)
def _pdf_figures_if_marked(request, monkeypatch, pdf_files):
    if request.node.get_closest_marker("draws_figures"):
        monkeypatch.setattr(build, "pdf_files", pdf_files)


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("ROBUSTMED_TEST_DATA"):
        lacking("ROBUSTMED_TEST_DATA is not set; see docs/development.md")
    return Path(os.environ["ROBUSTMED_TEST_DATA"])


@pytest.fixture(scope="session")
def reference():
    need_reference()


@pytest.fixture(scope="session")
def ham10000(real_data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("HAM10000")
    for archive in (real_data / "ham10000").glob("*.zip"):
        with zipfile.ZipFile(archive) as file:
            file.extractall(folder)
    shutil.copy(real_data / "ham10000" / "HAM10000_metadata.csv", folder)
    return folder


@pytest.fixture(scope="session")
def folders(shared):
    """240 synthetic images in the class folders healthy, mild and severe. Do not change them."""
    return shared("eyes0", lambda path: make_class_folders(path, 80))


@pytest.fixture(scope="session")
def sites(folders, tmp_path_factory):
    """A table for --metadata, with a body site for each of those images."""
    names = sorted(path.relative_to(folders).as_posix() for path in folders.glob("*/*.png"))
    path = tmp_path_factory.mktemp("sites") / "sites.csv"
    path.write_text(
        "\n".join(["image,localization", *(f"{name},site {i % 3}" for i, name in enumerate(names))])
    )
    return path


@pytest.fixture(scope="session")
def train_once(shared, folders):
    """A function that trains a named model on those images, once."""

    def train(name, *options):
        return shared(name, lambda path: robustmed("train", *options, "--data", folders, "--out", path))

    return train


@pytest.fixture(scope="session")
def checkpoint(train_once):
    return train_once("tiny", *TINY, "--epochs", 6)


@pytest.fixture(scope="session")
def simplex(train_once):
    return train_once("simplex", "simplex", *TINY_HEAD, "--epochs", 6)


@pytest.fixture(scope="session")
def diffmic(train_once, simplex):
    return train_once("diffmic", "diffmic", *TINY_HEAD, "--encoder", simplex)
