"""The learner's ranks. They live and die together, and a new group starts from the last checkpoint."""

import asyncio
import contextlib
import secrets
from collections.abc import Callable, Coroutine
from pathlib import Path
from typing import Any

import ray
from ray._private.state import available_resources_per_node
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from elision.rollout.errors import RoleLost, RunError
from elision.rollout.generators.weights import Manifest
from elision.services import progress
from elision.services.cluster import bundle, needs
from elision.services.roles import Role
from elision.services.supervisor import Restarts, Supervisor
from elision.services.waits import first, stall_deadline, together

_PLACING_SECONDS = 4


class Regroup(RunError):
    """The learner has saved its state, so that another group can take over."""


class LearnerGroup:
    def __init__(self, supervisor: Supervisor, restarts: Restarts) -> None:
        self.ranks: list[Role] = []
        self._supervisor, self._config, self._restarts = supervisor, supervisor.config, restarts
        self._options = needs(self._config, self._config.learner)
        self._bundle = bundle(self._options)
        self._reservations = contextlib.ExitStack()
        self._can_grow = False

    @property
    def should_regroup(self) -> bool:
        return self._can_grow or any(map(self._supervisor.must_move, self.ranks))

    async def call(self, method: str, *args: Any) -> list[Any]:
        return await together(*(rank.call(method, *args) for rank in self.ranks))

    async def export(self, version: int) -> Manifest:
        await self.call("take_snapshot", version)
        return await self.publish_snapshot()

    async def publish_snapshot(self) -> Manifest:
        """Store the last snapshot. This must finish before the next snapshot begins."""
        return Manifest.join(await self.call("publish_snapshot"))

    async def export_perturbed(self) -> Manifest:
        return Manifest.join(await self.call("export_perturbed"))

    async def export_checked_delta(self) -> Manifest:
        return Manifest.join(await self.call("export_checked_delta"))

    async def save_checkpoint(self, directory: Path, copied: asyncio.Event) -> dict[str, int]:
        """Write the ranks' state and return its checksums. Training may resume once `copied` is set."""
        await self.call("begin_checkpoint", directory)
        copied.set()
        return _merge_checksums(await self.call("finish_checkpoint", directory))

    async def verify_checksums(self, directory: Path, expected: dict[str, int]) -> bool:
        return _merge_checksums(await self.call("checksums", directory, sorted(expected))) == expected

    async def run[T](
        self,
        work: Callable[[LearnerGroup], Coroutine[Any, Any, T]],
        all_ranks: bool,
        on_end: Callable[[], None],
    ) -> T:
        """Start the ranks, and end them after `work`. Unless `all_ranks`, those that fit are enough."""
        with self._reservations:
            try:
                async with stall_deadline(
                    self._config.run.stall_seconds, "the cluster had no room for the learner"
                ):
                    await self._place(all_ranks)
                result: T = await first(
                    *(rank.watch() for rank in self.ranks), self._ask_for_the_rest(), self._start(work)
                )
                return result
            finally:
                on_end()
                for rank in self.ranks:
                    rank.stop()

    async def _start[T](self, work: Callable[[LearnerGroup], Coroutine[Any, Any, T]]) -> T:
        await together(
            *(
                rank.build(self._config, i, len(self.ranks), has_room=True)
                for i, rank in enumerate(self.ranks)
            )
        )
        node_ids = [rank.pulse.node for rank in self.ranks if rank.pulse]
        await self.call("start", f"ranks-{secrets.token_hex(4)}", node_ids)
        for rank in self.ranks:
            rank.started = True
            self._supervisor.log("started", rank)
        self._restarts.started()
        return await work(self)

    async def _place(self, all_ranks: bool) -> None:
        """On as few nodes as can hold them."""
        options, group = self._config.learner, None
        size = options.ranks
        while self._bundle:
            group = self._reserve(size)
            if await _is_placed(group, None if all_ranks else _PLACING_SECONDS):
                break
            self._reservations.close()
            await asyncio.sleep(1)  # Ray takes a moment to report what is free
            size = max(
                min(options.ranks, await asyncio.to_thread(self._room)), min(options.min_ranks, options.ranks)
            )
        if size < options.ranks:
            progress.say(f"The learner goes on with {size} of its {options.ranks} ranks")
        strategies: list[dict[str, Any]] = [{}] * size
        if group:  # the ranks of one node are consecutive, so that a replica can be sharded within it
            node_ids = (await asyncio.to_thread(ray.util.placement_group_table, group))["bundles_to_node_id"]
            strategies = [
                {"scheduling_strategy": PlacementGroupSchedulingStrategy(group, bundle_index)}
                for bundle_index in sorted(range(size), key=node_ids.__getitem__)
            ]
        for rank, strategy in enumerate(strategies):
            self.ranks.append(
                Role(
                    f"learner rank {rank}",
                    "learner_rank:LearnerRank",
                    self._config,
                    compiles=bool(options.gpus),
                    **self._options,
                    **strategy,
                )
            )

    def _reserve(self, ranks: int) -> Any:
        group = ray.util.placement_group([self._bundle] * ranks, "PACK")
        self._reservations.callback(ray.util.remove_placement_group, group)
        return group

    def _room(self) -> int:
        nodes = available_resources_per_node()
        return sum(
            min(int(free.get(name, 0) / amount + 1e-6) for name, amount in self._bundle.items())
            for node, free in nodes.items()
            if node not in self._supervisor.draining
        )

    async def _ask_for_the_rest(self) -> None:
        """The request is what makes Ray's autoscaler add nodes. Never returns."""
        if missing := self._config.learner.ranks - len(self.ranks):
            self._can_grow = await _is_placed(self._reserve(missing), None)
            self._supervisor.changes.notify()
        await asyncio.Future()


def _merge_checksums(by_rank: list[dict[str, int]]) -> dict[str, int]:
    return {name: checksum for checksums in by_rank for name, checksum in checksums.items()}


async def _is_placed(group: Any, seconds: float | None) -> bool:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            while (await asyncio.to_thread(ray.util.placement_group_table, group))["state"] != "CREATED":
                await asyncio.sleep(0.2)
            return True
    return False


async def keep_learner[T](
    supervisor: Supervisor,
    work: Callable[[LearnerGroup], Coroutine[Any, Any, T]],
    on_end: Callable[[], None],
    on_loss: Callable[[], None],
) -> T:
    """Run `work` to its end, from its beginning again with each new group.

    `on_end` is called while a group still holds its GPUs.
    """
    restarts, all_ranks = Restarts(supervisor), True
    while True:
        try:
            return await LearnerGroup(supervisor, restarts).run(work, all_ranks, on_end)
        except RoleLost as loss:
            on_loss()
            restarts.lost("learner", loss)
        except Regroup:
            progress.say("The learner hands over to new ranks")
            supervisor.log("moving", "learner")
        all_ranks = False
