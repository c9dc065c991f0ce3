"""Packages and files of a user's own, as Ray's `runtime_env`."""

import copy
import tempfile
from typing import Any

from elision.rollout.errors import UsageError, unknown


def check(runtime_env: dict[str, Any], key: str) -> None:
    from ray.runtime_env import RuntimeEnv

    for name in runtime_env.keys() - RuntimeEnv.known_fields:
        raise unknown(f"field of {key}", name, RuntimeEnv.known_fields)
    try:
        RuntimeEnv(**runtime_env)
    except (TypeError, ValueError) as error:
        raise UsageError(f"{key}: {error}") from error


def uploaded(runtime_env: dict[str, Any]) -> dict[str, Any]:
    """With its local paths sent to the cluster. Ray does that only for a whole job, with all of its roles."""
    from ray._private.runtime_env.py_modules import upload_py_modules_if_needed
    from ray._private.runtime_env.working_dir import upload_working_dir_if_needed
    from ray.exceptions import RuntimeEnvSetupError

    runtime_env = copy.deepcopy(runtime_env)
    with tempfile.TemporaryDirectory() as scratch:
        try:
            for upload in (upload_py_modules_if_needed, upload_working_dir_if_needed):
                runtime_env = upload(runtime_env, include_gitignore=True, scratch_dir=scratch)
        except (ValueError, OSError, RuntimeEnvSetupError) as error:
            raise UsageError(f"env.runtime_env: {error}") from error
    return runtime_env
