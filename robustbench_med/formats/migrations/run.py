"""Brings a run folder's manifest up to date."""

from typing import Any

from robustbench_med.formats.migrations.checkpoint import migrate_header

Json = dict[str, Any]


def migrated_manifest(manifest: Json) -> Json:
    """A manifest's parsed JSON, as it would be written today."""
    # The key of a user's fit used to mix a digest of its pixels with one of its code, which is gone.
    has_users_fit = manifest["protocol"].get("fit", "").startswith("own-")
    models = [_migrated_model(model) for model in manifest["models"]]
    return {"fit_is_checkable": not has_users_fit, **manifest, "models": models}


def _migrated_model(model: Json) -> Json:
    """Name the kind of model, which used to show only in the keys of its details."""
    details = model.get("details", {})
    if "kind" in details:
        return model
    if "recipe" not in details:
        return model | {"details": details | {"kind": "foreign" if "assumed" in details else "unseen"}}
    fingerprint = model.get("fingerprint") or model.get("weights")  # of a checkpoint, the two are one
    return model | {"details": migrate_header(details) | {"kind": "trained"}, "fingerprint": fingerprint}
