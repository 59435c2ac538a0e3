"""The headers of older checkpoints are brought up to date as they are opened."""

import json
from pathlib import Path

import pytest
import safetensors.torch
from helpers import ROOT
from trainings import saved

from robustbench_med.core.errors import DamagedError
from robustbench_med.core.storage import digest
from robustbench_med.formats.migrations.checkpoint import migrate_header
from robustbench_med.models.weights_file import read_metadata

FIXTURES = ROOT / "tests/fixtures"
HEADS = FIXTURES / "release-0.1.0/study/seed-1/models"


def stored_header(path):
    return json.loads(read_metadata(path)["robustmed"])


@pytest.mark.parametrize(
    "path", sorted(FIXTURES.rglob("*.safetensors")), ids=lambda path: str(path.relative_to(FIXTURES))
)
def test_a_header_is_migrated_once_and_its_model_stays_the_same(path):
    stored = stored_header(path) | {"sampling": {"draws": 36}}  # as a manifest has it
    migrated = migrate_header(stored)
    assert migrate_header(migrated) == migrated
    assert migrated["sampling"] == {"draws": 36}
    assert stored == stored_header(path) | {"sampling": {"draws": 36}}
    copy = Path("copy")
    saved(path).save(copy)
    assert stored_header(copy)["format_version"] == 2
    assert saved(copy).identity() == saved(path).identity()


def test_a_head_that_names_no_denoiser_has_the_papers():
    header = saved(HEADS / "simplex.safetensors").header
    assert header.recipe["denoiser"] == header.architecture.head.denoiser == "paper"


def test_a_job_that_held_the_path_of_its_encoder_becomes_that_of_the_same_training():
    path = FIXTURES / "format1/simplex.safetensors"
    assert saved(path).header.job != stored_header(path)["job"]

    header = stored_header(HEADS / "diffmic.safetensors")  # its job is free of paths
    data = header["data"]
    images = [data["fingerprint"], data["split_digest"], 64]
    with_path = digest(header["recipe"], [header["encoder"]["digest"]], 1, images, list("01234"), True)
    assert (
        migrate_header(header | {"job": with_path})["job"] == migrate_header(header)["job"] == header["job"]
    )


def test_only_format_1_may_lack_a_checksum():
    path = FIXTURES / "format2/findings.safetensors"
    header = stored_header(path)
    del header["checksum"]
    safetensors.torch.save_file(safetensors.torch.load_file(path), "bare", {"robustmed": json.dumps(header)})
    with pytest.raises(DamagedError, match="checksum"):
        saved("bare")
