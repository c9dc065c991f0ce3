"""`check`: the start-up checks on actors of their own, in a temporary run directory."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from elision.rollout.errors import RunError, UsageError
from elision.rollout.redaction import redact
from elision.services import blocking, cluster
from elision.services.cold_start_data import Data
from elision.services.config.schema import Config, Endpoint
from elision.services.run_folder import RunFolder
from elision.services.scratch import scratch_folder


def run_checks(config: Config, data: Data, reinforce: bool) -> dict[str, Any]:
    """Return `passed` and the result of each check that ran. The last one holds the cause of a failure."""
    starting_weights = RunFolder(config.run.dir).weights(0)
    # The ranks exchange files. On a cluster, only the volume of run.dir is known to be on every node.
    run_directory = Path(config.run.dir)
    parent = (
        next(filter(Path.exists, (run_directory, *run_directory.parents))) if config.ray.address else None
    )
    with cluster.connect(config, learner=True), scratch_folder(parent) as temporary_directory:
        from elision.services import controller, startup_checks  # slow to import

        checks = startup_checks.StartupChecks(config, reinforce)
        run = replace(config.run, dir=str(temporary_directory / "run"))
        config = replace(config, run=run, endpoint=Endpoint())
        with RunFolder(run.dir).claim(config):
            try:
                blocking.run(
                    controller.run_startup_checks(
                        config, data, checks, starting_weights if starting_weights.exists() else None
                    )
                )
            except (UsageError, RunError) as error:
                checks.record_failure(error)
    return {"passed": checks.passed, "checks": redact([asdict(result) for result in checks.results])}
