"""Connects to a Ray cluster, or starts a private one that is gone afterwards."""

import copy
import logging
import os
import signal
import sys
import threading
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from elision.rollout.errors import RunError, UsageError
from elision.services.activity import HOST
from elision.services.config.job import fit_to_job
from elision.services.config.schema import Config, environments
from elision.services.environments import runtime_env
from elision.services.reaper import reaping
from elision.services.scratch import scratch_folder

_CONNECTED = threading.Lock()
"""Held while this process has a Ray that was started or joined here, and not by the caller."""


class Roles(NamedTuple):
    """Those of one kind."""

    name: str
    replicas: int
    max_replicas: int
    resources: dict[str, float]
    """What each asks of Ray."""


def roles(config: Config, learner: bool) -> list[Roles]:
    """Only a run with a learner grows."""
    rollout, generator = config.rollout, config.generator
    kinds: list[tuple[str, Any, int, int | None]] = [
        *((HOST + label, e, e.hosts, e.max_hosts) for label, e in environments(config.env).items()),
        ("rollout worker", rollout, rollout.workers, rollout.max_workers),
        ("endpoint's client", rollout, 1, 1)
        if config.endpoint.url and not learner
        else ("generator", generator, generator.replicas, generator.max_replicas),
    ]
    if learner:
        kinds += [
            ("buffer", config.buffer, 1, 1),
            ("learner rank", config.learner, config.learner.ranks, None),
        ]
    return [
        Roles(name, count, most if most and learner else count, bundle(needs(config, section)))
        for name, section, count, most in kinds
    ]


def demand(config: Config, learner: bool) -> Counter[str]:
    """At the least."""
    total, kinds = Counter[str](), roles(config, learner)
    for kind in kinds:
        total.update({name: amount * kind.replicas for name, amount in kind.resources.items()})
    if "GPU" in total:  # the learner's ranks, which are last in `kinds`, are scheduled first
        total["GPU"] = _count_gpus(
            kind.resources.get("GPU", 0) for kind in reversed(kinds) for _ in range(kind.replicas)
        )
    return total


def _count_gpus(requests: Iterable[float]) -> int:
    """Count the GPUs that `requests` occupy. Ray puts a fraction on the fullest GPU that can hold it."""
    whole_count, free_fractions = 0, list[float]()
    for amount in requests:
        if not amount % 1:
            whole_count += int(amount)
            continue
        if (free := min((free for free in free_fractions if free >= amount), default=1)) < 1:
            free_fractions.remove(free)
        free_fractions.append(round(free - amount, 4))
    return whole_count + len(free_fractions)


def role_cpus(config: Config) -> float:
    return config.ray.role_cpus if config.ray.address else 0.0


def needs(config: Config, section: Any) -> dict[str, Any]:
    """What one role of this section asks of Ray. On a private Ray, reserving more than GPUs gains nothing."""
    gpus, cpus = getattr(section, "gpus", 0), getattr(section, "cpus", None)
    if not config.ray.address:
        return {"num_cpus": 0, "num_gpus": gpus}
    return {
        "num_cpus": config.ray.role_cpus if cpus is None else cpus,
        "num_gpus": gpus,
        "memory": int((getattr(section, "memory_gb", None) or 0) * 1e9),
        "resources": section.resources,
    }


def bundle(options: dict[str, Any]) -> dict[str, float]:
    """The same by the names of Ray's resources."""
    named = {"GPU": options["num_gpus"], "CPU": options["num_cpus"], "memory": options.get("memory")}
    return {name: amount for name, amount in (named | options.get("resources", {})).items() if amount}


def _refuse_excess(wanted: Mapping[str, float], most: dict[str, float], where: str) -> None:
    keys = {
        "GPU": "learner.ranks, learner.gpus, generator.replicas, generator.gpus or env.gpus",
        "CPU": "ray.role_cpus or env.cpus",
        "memory": "env.memory_gb",
    }
    for resource, amount in wanted.items():
        if amount > most.get(resource, 0):
            scale, unit = (
                (1e9, "GB")
                if resource == "memory"
                else (1, resource + "s" * (amount != 1 and resource in keys))
            )
            lower = keys.get(resource, "the `resources` that name it")
            raise UsageError(
                f"this recipe needs {amount / scale:g} {unit}, and {where} "
                f"{most.get(resource, 0) / scale:g}: lower {lower}, "
                "or set ray.address to a larger cluster"
            )


def local_gpus() -> int:
    from ray._private.accelerators import NvidiaGPUAcceleratorManager as Gpus

    visible = Gpus.get_current_process_visible_accelerator_ids()
    count = Gpus.get_current_node_num_accelerators()
    return int(count if visible is None else min(count, len(visible)))


def prepare(config: Config, learner: bool) -> None:
    """What can be checked before Ray starts. A Ray that the caller has becomes `ray.address`."""
    fit_to_job(config)
    if _is_the_callers():
        _adopt(config)
    if config.ray.runtime_env:
        runtime_env.check(config.ray.runtime_env, "ray.runtime_env")
    if not config.ray.address and (wanted := demand(config, learner))["GPU"]:
        _refuse_excess(wanted, {"GPU": local_gpus()}, "this machine has")


def _is_the_callers() -> bool:
    return "ray" in sys.modules and sys.modules["ray"].is_initialized() and not _CONNECTED.locked()


def _adopt(config: Config) -> None:
    import ray
    from ray._private.services import canonicalize_bootstrap_address

    if ray.util.client.ray.is_connected():
        raise UsageError("Ray Client cannot carry a run: call this on a node of the cluster")
    address, asked = ray.get_runtime_context().gcs_address, config.ray.address
    if asked not in (None, "auto", address) and canonicalize_bootstrap_address(asked) != address:
        raise UsageError(f"this process has the Ray at {address}, and ray.address is {asked}")
    if config.ray.runtime_env:
        raise UsageError("this process has a Ray already: give ray.runtime_env to your own ray.init")
    config.ray.address = address


@contextmanager
def connect(config: Config, learner: bool) -> Iterator[None]:
    """Afterwards the process is as it was, with the caller's own Ray if it had one."""
    import ray
    from ray._private.state import state

    with ExitStack() as cleanup:
        _set_for_now(cleanup, "RAY_IGNORE_UNHANDLED_ERRORS", "1")  # of calls on a role that was given up
        if not _is_the_callers():
            if not _CONNECTED.acquire(blocking=False):
                raise UsageError(
                    "another call is using this process's Ray: wait for it, or share one from ray.init"
                )
            cleanup.callback(_CONNECTED.release)
            _restore_later(cleanup, "PYTHONBREAKPOINT")  # Ray puts its own debugger there
            _set_for_now(cleanup, "RAY_USAGE_STATS_ENABLED", os.environ.get("RAY_USAGE_STATS_ENABLED", "0"))
            # Or each worker is started through uv, and never comes up.
            _switch_off(cleanup, "RAY_ENABLE_UV_RUN_RUNTIME_ENV", "RAY_ENABLE_UV_RUN_RUNTIME_ENV")
            (_join if config.ray.address else _start_private)(config, cleanup)
        if config.ray.address:
            most = ray.cluster_resources()  # what is there, or else what an autoscaler could grow to
            for resource, limit in (state.get_max_resources_from_cluster_config() or {}).items():
                most[resource] = max(limit, most.get(resource, 0))
            _refuse_excess(demand(config, learner), most, "the cluster can have")
        yield


def _join(config: Config, cleanup: ExitStack) -> None:
    import ray

    cleanup.callback(ray.shutdown)
    try:
        _init(config, config.ray.address)
    except (ConnectionError, ValueError, ray.exceptions.AuthenticationError) as error:
        raise UsageError(f"cannot reach ray.address {config.ray.address}: {error}") from error


def _start_private(config: Config, cleanup: ExitStack) -> None:
    import ray

    _switch_off(cleanup, "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "ENABLE_RAY_CLUSTER")  # so it keeps to loopback
    # Serve's, about Ray's own code.
    _set_for_now(cleanup, "PYTHONWARNINGS", os.environ.get("PYTHONWARNINGS", "ignore:::ray.runtime_context"))
    folder = str(cleanup.enter_context(scratch_folder(Path("/tmp"))))  # short, for Unix sockets
    afterwards, before = cleanup.enter_context(ExitStack()), psutil.Process().children(recursive=True)
    cleanup.callback(ray.shutdown, wait_for_processes=True)
    _start(config, folder)
    started = [process for process in psutil.Process().children(recursive=True) if process not in before]
    afterwards.enter_context(reaping(started))


def _start(config: Config, folder: str, attempts: int = 2) -> None:
    """Now and then Ray's node does not come up, which Ray reports as a bare `Exception`."""
    import ray
    from ray.job_config import JobConfig

    # Roles can then import whatever this process can.
    paths = [
        path
        for path in sys.path
        if Path(path).is_dir() and not path.startswith((sys.prefix, sys.base_prefix))
    ]
    try:
        _init(
            config,
            "local",
            include_dashboard=False,
            job_config=JobConfig(_py_driver_sys_path=[str(Path(path).resolve()) for path in paths]),
            _temp_dir=folder,
            _metrics_export_port=config.ray.metrics_port,
        )
    except Exception as error:
        if "timed out during startup" not in str(error):
            raise
        if attempts == 1:
            raise RunError(f"Ray did not start: {error}") from None
        ray.shutdown()
        _start(config, folder, attempts - 1)


def _init(config: Config, address: str | None, **options: Any) -> None:
    import ray

    on_sigterm = signal.getsignal(signal.SIGTERM)
    try:
        ray.init(
            address,
            runtime_env=copy.deepcopy(config.ray.runtime_env) or None,
            logging_level=logging.ERROR,
            **options,
        )
    except ray.exceptions.RuntimeEnvSetupError as error:
        raise UsageError(f"ray.runtime_env: {error}") from error
    finally:
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, on_sigterm)  # Ray's own prints a native stack, as if it had crashed


def _switch_off(cleanup: ExitStack, variable: str, constant: str) -> None:
    """Ray reads the variable into the constant when it is imported, here and in each of its processes."""
    from ray._private import ray_constants

    cleanup.callback(setattr, ray_constants, constant, getattr(ray_constants, constant))
    setattr(ray_constants, constant, False)
    _set_for_now(cleanup, variable, "0")


def _set_for_now(cleanup: ExitStack, variable: str, value: str) -> None:
    _restore_later(cleanup, variable)
    os.environ[variable] = value


def _restore_later(cleanup: ExitStack, variable: str) -> None:
    if (before := os.environ.get(variable)) is None:
        cleanup.callback(os.environ.pop, variable, None)
    else:
        cleanup.callback(os.environ.__setitem__, variable, before)
