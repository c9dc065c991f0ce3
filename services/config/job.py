"""What changes when the command was started by `ray job submit`."""

import json
import os
from pathlib import Path

from elision.rollout.errors import UsageError
from elision.services.config.schema import Config

_JOB = "RAY_JOB_CONFIG_JSON_ENV_VAR"


def fit_to_job(config: Config) -> None:
    """It runs on the cluster that it was submitted to."""
    if _JOB in os.environ:
        config.ray.address = config.ray.address or "auto"


def check_lasting(folder: Path, key: str) -> None:
    uploaded = _JOB in os.environ and json.loads(os.environ[_JOB])["runtime_env"].get("working_dir")
    if uploaded and folder.resolve().is_relative_to(Path.cwd()):
        raise UsageError(
            f"{key} {folder} is in the job's working directory, which Ray deletes after the job: "
            "give an absolute path on a volume that every node mounts"
        )
