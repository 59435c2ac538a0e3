"""Release 0.1.0 knew users' code by digests that cannot be computed again."""

from robustbench_med.formats.run import Manifest


def with_fit_marked(manifest: Manifest) -> Manifest:
    """Mark a user's fit whose key may mix such a digest with that of its trial pixels."""
    if "fit_is_checkable" in manifest.model_fields_set or not manifest.protocol.fit.startswith("own-"):
        return manifest
    return manifest.model_copy(update={"fit_is_checkable": False})
