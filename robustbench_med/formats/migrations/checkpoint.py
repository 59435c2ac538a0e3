"""Brings the header of an older checkpoint up to date.

Format 1 differs from today's in these ways:

- A diffusion model may name no denoiser. It then has the paper's, which was the only one.
- The job of a head that was trained with `--encoder` may cover the path of that encoder's file.
- A blank label of a finding was taken for absent, without asking.
- The file may have no checksum.

Paper-denoiser recipes of format 2 may leave the denoiser out too.
"""

from typing import Any

from robustbench_med.core.storage import digest

Fields = dict[str, Any]


def migrate_header(fields: Fields) -> Fields:
    """A header's parsed JSON, as it would be written today.

    Args:
        fields: from a checkpoint, or from a model's `details` in a run's manifest. It is not changed, and
            keys that no header has are passed through. A header that is up to date comes back equal.

    Example:
        >>> old = {"format_version": 1, "recipe": {}, "architecture": {"head": {"scale": 1.5}}}
        >>> migrate_header(old)["recipe"]
        {'denoiser': 'paper'}
        >>> migrate_header(migrate_header(old)) == migrate_header(old)
        True
    """
    if fields["format_version"] == 1:
        fields = _with_blanks_absent(_with_job_free_of_paths(fields)) | {"format_version": 2}
    return _with_denoiser(fields)


def with_checksum(fields: Fields, weights: str) -> Fields:
    """A checkpoint's stored header with a checksum, if it is from a time when files had none.

    Args:
        fields: the header's parsed JSON, before `migrate_header`.
        weights: the digest of the file's tensors.
    """
    if fields["format_version"] == 1 and "checksum" not in fields:
        return fields | {"checksum": digest(fields, weights)}
    return fields


def _with_blanks_absent(fields: Fields) -> Fields:
    if fields.get("task") != "multi-label":
        return fields
    data = fields["data"]
    return fields | {"data": data | {"spec": data["spec"] | {"blank": "absent"}}}


def _with_denoiser(fields: Fields) -> Fields:
    architecture = fields["architecture"]
    if "head" not in architecture:
        return fields
    head = {**architecture["head"], "denoiser": architecture["head"].get("denoiser", "paper")}
    return fields | {
        "architecture": architecture | {"head": head},
        "recipe": fields["recipe"] | {"denoiser": head["denoiser"]},
    }


def _with_job_free_of_paths(fields: Fields) -> Fields:
    """Replace the job only if the header gives it again, path and all, which shows that it is such a job."""
    recipe, encoder = fields["recipe"], fields.get("encoder")
    if not (encoder and recipe.get("encoder")):
        return fields
    data = fields["data"]
    beside_the_recipe = (
        [encoder.get("taken_digest") or encoder["digest"]],
        fields["seed"],
        [data["fingerprint"], data["split_digest"], data["spec"]["size"]],
        fields["classes"],
        fields["ordinal"],
    )
    if fields["job"] != digest(recipe, *beside_the_recipe):
        return fields
    return fields | {"job": digest(recipe | {"encoder": None}, *beside_the_recipe)}
