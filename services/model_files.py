"""Applies `model.revision` to a model name, in the process that loads the model."""

from huggingface_hub import snapshot_download

from elision.rollout.errors import UsageError
from elision.services.config.schema import Model

_MODEL_FILE_PATTERNS = ["*.json", "*.safetensors", "*.jinja", "*.txt", "*.model", "*.tiktoken"]


def get_revision(name: str, options: Model) -> str | None:
    """Return the revision of the model `name`. `model.revision` applies to `model.path` only."""
    return options.revision if name == options.path else None


def resolve_model(name: str, options: Model) -> str:
    """Return the argument for `from_pretrained`: `name`, or the directory of its revision on this node."""
    if not (revision := get_revision(name, options)):
        return name
    try:
        return snapshot_download(
            name, revision=revision, allow_patterns=_MODEL_FILE_PATTERNS, ignore_patterns="*/*"
        )
    except (OSError, ValueError) as error:
        cause = str(error).partition("\n")[0]
        raise UsageError(f"cannot download model.revision {revision} of {name}: {cause}") from error
