import gc
import os
import shutil
import zipfile
from pathlib import Path

import pytest
import torch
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


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ROBUSTMED_CACHE", str(tmp_path_factory.mktemp("cache")))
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
def folders(tmp_path_factory):
    """240 synthetic images in the class folders healthy, mild and severe. Do not change them."""
    return make_class_folders(tmp_path_factory.mktemp("eyes"), 80)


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
def checkpoint(folders, tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "tiny"
    robustmed("train", *TINY, "--data", folders, "--epochs", 6, "--out", path)
    return path


@pytest.fixture(scope="session")
def simplex(folders, tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "simplex"
    robustmed("train", "simplex", *TINY_HEAD, "--data", folders, "--epochs", 6, "--out", path)
    return path


@pytest.fixture(scope="session")
def diffmic(folders, simplex):
    path = simplex.with_name("diffmic")
    robustmed("train", "diffmic", *TINY_HEAD, "--data", folders, "--encoder", simplex, "--out", path)
    return path
