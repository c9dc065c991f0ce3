"""One process that plays a role, as others see it: each call has a deadline, and its loss has a cause."""

import asyncio
from functools import cache, cached_property
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError, RuntimeEnvSetupError

from elision.rollout.errors import RoleLost, RunError, UsageError
from elision.services.actor import PULSE, Actor, Pulse
from elision.services.batching import Outbox
from elision.services.config.schema import Config
from elision.services.run_folder import RunFolder
from elision.services.waits import Lifeline, first

PULSE_SECONDS = 1.0
_CONCURRENT_CALLS = 100_000
_PATIENCE_WHILE_STARTING = 6
"""Loading a large library holds the interpreter lock, and so the pulse."""

_CACHE_DIRECTORIES = {
    "TORCHINDUCTOR_CACHE_DIR": "inductor",
    "TRITON_CACHE_DIR": "triton",
    "VLLM_CACHE_ROOT": "vllm",
}


@cache
def _actor_class(name: str) -> Any:
    """Ray puts this name in the process's title."""
    return ray.remote(concurrency_groups={PULSE: 1})(type(name, (Actor,), {}))


def _get_cache_variables(config: Config) -> dict[str, str]:
    """Return environment variables that keep compile caches in the run directory, which outlives a node."""
    run_directory = RunFolder(config.run.dir)
    if not (config.ray.address and run_directory.scratch.is_dir()):  # only training has one
        return {}
    return {name: str(run_directory.compile_cache / child) for name, child in _CACHE_DIRECTORIES.items()}


class Role:
    """A copy that is sent to another process can call it too, and gives it up on its own."""

    def __init__(self, name: str, role: str, config: Config, compiles: bool = False, **options: Any) -> None:
        """`options` are Ray's, for an actor. An actor that `compiles` may run torch.compile in any call."""
        self._compiles = compiles
        self.name = name
        self.started = False
        self.pulse: Pulse | None = None
        self.open_calls = 0
        self._role, self._limits, self._lifeline = f"elision.services.{role}", config.run, Lifeline()
        self._actor: Any = (
            _actor_class(role.rpartition(":")[2])
            .options(max_concurrency=_CONCURRENT_CALLS, enable_task_events=False, **options)
            .remote(name, _get_cache_variables(config) if options.get("num_gpus") else {})
        )

    @property
    def is_lost(self) -> bool:
        return bool(self._lifeline.cause)

    @cached_property
    def outbox(self) -> Outbox:
        return Outbox(self.call)

    async def build(self, *args: Any, has_room: bool = False) -> None:
        """Unless it `has_room` reserved, it waits for that for as long as it takes."""
        seconds = self._limits.silence_seconds * _PATIENCE_WHILE_STARTING if has_room else None
        self.pulse = await self._wait(self._actor.pulse.remote(), "start", seconds)
        await self._wait(self._actor.build.remote(self._role, *args), "start", self._limits.stall_seconds)

    async def call(self, method: str, *args: Any, patient: bool = False) -> Any:
        """Call a method. A `patient` call has no deadline, as one that waits on other roles' progress."""
        self.open_calls += 1
        result = self._actor.call.remote(method, *args)
        try:
            return await self._wait(result, method, None if patient else self._limits.stall_seconds)
        except asyncio.CancelledError:
            ray.cancel(result)
            raise
        finally:
            self.open_calls -= 1

    async def watch(self) -> None:
        """Ends only by raising, once the role is lost."""
        while True:
            self.pulse = await first(self._wait(self._actor.pulse.remote(), "pulse"), self._silence())
            assert self.pulse
            if self.started and self.pulse.work.stuck_seconds > self._limits.stuck_seconds:
                raise self.stop(f"got no further within run.stuck_seconds ({self._limits.stuck_seconds:g})")
            async with self._lifeline.hold():
                await asyncio.sleep(PULSE_SECONDS)

    async def _silence(self) -> None:
        """Counts beats and not time, so that a pause of this process is held against no role."""
        beats, seconds = 0, self._limits.silence_seconds
        while beats * PULSE_SECONDS < self._get_heartbeat_timeout():
            await asyncio.sleep(PULSE_SECONDS)
            beats += bool(self.pulse)
        raise self.stop(f"did not answer within run.silence_seconds ({seconds:g})")

    def _get_heartbeat_timeout(self) -> float:
        """Compilation holds the interpreter lock as start-up does, and a new input size can trigger it."""
        may_block = not self.started or (self._compiles and self.open_calls)
        return self._limits.silence_seconds * (_PATIENCE_WHILE_STARTING if may_block else 1)

    def give_up(self, cause: str) -> RoleLost:
        """End the calls that this process has open."""
        return self._lifeline.cut(f"{self.name} {cause}")

    def stop(self, cause: str = "was stopped") -> RoleLost:
        ray.kill(self._actor)
        return self.give_up(cause)

    async def _wait(self, result: Any, method: str, seconds: float | None = None) -> Any:
        try:
            async with self._lifeline.hold(seconds):
                return await result
        except RuntimeEnvSetupError as error:
            raise UsageError(
                f"cannot set up env.runtime_env for {self.name}:\n{str(error)[-2000:]}"
            ) from None
        except RayTaskError as error:
            if isinstance(error.cause, RoleLost):
                raise self.give_up(str(error.cause)) from None
            if isinstance(error.cause, UsageError | RunError):
                raise error.cause from None
            if method in ("start", "pulse"):
                raise self.give_up(f"failed:\n{error}") from None
            raise RunError(f"{self.name} failed in {method}:\n{error}") from None
        except RayError as error:
            raise self.give_up(f"died:\n{error}") from None
        except TimeoutError:
            limit = (
                f"run.stall_seconds ({seconds:g})"
                if seconds == self._limits.stall_seconds
                else f"{seconds:g} s"
            )
            raise self.stop(f"did not finish {method} within {limit}") from None


def thread_share(roles: int) -> int:
    """How many threads a role gets, when this many share its node."""
    node_id = ray.get_runtime_context().get_node_id()
    cpus = next(node["Resources"].get("CPU", 1) for node in ray.nodes() if node["NodeID"] == node_id)
    return max(int(cpus) // roles, 1)
