"""Tries an environment as a run would use it, and says what to fix."""

import asyncio
import contextlib
import itertools
import statistics
import time
from collections.abc import AsyncIterator, Callable, Coroutine, Sequence
from dataclasses import dataclass
from os.path import commonprefix
from typing import Any, Literal

from elision.rollout.envs.environment import Busy, EnvironmentFault, Step
from elision.rollout.envs.instance import Description
from elision.rollout.errors import UsageError
from elision.services.config.schema import Env
from elision.services.environments.pool import Pool, Seat
from elision.services.environments.replay import Record

type Verdict = Literal["ok", "warning", "failed"]
type Outcome = tuple[Verdict, str]
type Script = list[tuple[str, tuple[Any, ...]]]

_TASKS_PER_SPLIT = 4
_GUESSES = ("look", "go 1", "2")
_WRONG_ACTIONS = ("xyzzy", "", "\N{SNOWMAN} <b>'%s\" {0}\n[\\", "word " * 400)
_LARGE_OBSERVATION = 20_000
_SLOW_SECONDS, _NOTICEABLE_SECONDS = 5.0, 0.02
_LEAK_EPISODES, _LEAK_BYTES = 20, 1_000_000


@dataclass(frozen=True)
class Finding:
    check: str
    verdict: Verdict
    message: str


async def check(env: Env, actions: Sequence[str], start_seconds: float) -> list[Finding]:
    """`actions` are played on every task, in place of the expert's."""
    pool, findings = Pool(env, start_seconds), []
    try:
        for name, attempt in _Checks(env, pool, actions).by_name().items():
            try:
                findings.append(Finding(name, *await attempt()))
            except (EnvironmentFault, UsageError) as error:
                return [*findings, Finding(name, "failed", str(error))]
        return findings
    finally:
        await pool.stop()


class _Checks:
    """Uses instances directly, since a host's replays would hide what is being looked for."""

    def __init__(self, env: Env, pool: Pool, actions: Sequence[str]) -> None:
        self._env, self._pool, self._actions = env, pool, actions
        self._scripts: list[Script] = []
        self._records: list[Record] = []
        self._seconds: dict[str, list[float]] = {"reset": [], "step": []}
        self._solved, self._repeats = 0, False

    def by_name(self) -> dict[str, Callable[[], Coroutine[Any, Any, Outcome]]]:
        checks = {
            "tasks": self._tasks,
            "contract": self._contract,
            "expert": self._expert,
            "wrong actions": self._wrong_actions,
            "rewards": self._rewards,
            "repeatable": self._repeatable,
            "isolation": self._isolation,
            "observations": self._observations,
            "latency": self._latency,
            "memory": self._memory,
        }
        if self._env.name.startswith(("grpc:", "grpcs:", "agentgym+", "openenv+")):
            del checks["memory"]  # only the adapter's could be measured
        if self._env.name.startswith(("grpc:", "grpcs:")):
            checks["protocol"] = self._protocol
        return checks

    async def _tasks(self) -> Outcome:
        about: Description = await self._pool.current.ready
        self._about, self._turns = about, self._env.max_turns or about.max_turns
        self._task_ids = about.train[:_TASKS_PER_SPLIT] + about.test[:_TASKS_PER_SPLIT]
        self._first, self._second = self._pool.current, self._pool.spawn()
        if await self._second.ready != about:
            return (
                "failed",
                "a second process has other tasks or instructions. Sort sets, and seed any shuffle",
            )
        if not about.instructions:
            return "warning", "there are no instructions, so the agent is not told what its actions are"
        return (
            "ok",
            f"{len(about.train):,} train and {len(about.test):,} test, with at most {self._turns} turns",
        )

    async def _contract(self) -> Outcome:
        for task_id in self._task_ids:
            moves = [(action, False) for action in self._actions or _GUESSES]
            if self._about.has_expert:
                async with self._seat() as seat:
                    shown = await seat.call("demonstrate", task_id, self._turns)
                self._solved += shown.success
                if not self._actions:
                    moves = [(move.action, move.is_answer) for move in shown.moves]
            self._scripts.append([("reset", (task_id,)), *(("step", move) for move in moves)])
        self._records = [await self._play(script, timed=True) for script in self._scripts]
        return "ok", f"{len(self._records)} episodes with {len(self._seconds['step'])} steps"

    async def _expert(self) -> Outcome:
        if not self._about.has_expert:
            return "ok", "none, so no cold start" + ("" if self._actions else ". Use --action for real moves")
        if not self._solved and any(record[-1][2].reward == 1 for record in self._records if record[1:]):
            return "failed", "it earns a reward of 1, but no step says that it is a success. Set `success`"
        solved, tried = self._solved, len(self._task_ids)
        verdict: Verdict = "ok" if 2 * solved > tried else "warning" if solved else "failed"
        return verdict, f"solved {solved} of {tried} tasks within {self._turns} turns"

    async def _wrong_actions(self) -> Outcome:
        for action in _WRONG_ACTIONS:
            try:
                await self._play([self._scripts[0][0], ("step", (action, False)), ("step", (action, True))])
            except EnvironmentFault as fault:
                return "failed", f"answer the action {action[:20]!r} with an observation, not with: {fault}"
        return "ok", "answered with observations"

    async def _rewards(self) -> Outcome:
        for reset, *_ in self._scripts:
            if reward := (await self._play([reset, ("step", ("", True))]))[-1][2].reward:
                return (
                    "failed",
                    f"an empty answer earns {reward:g} on task {reset[1][0]}. Doing nothing must score 0",
                )
        earned = [[step.reward for *_, step in record[1:]] for record in self._records]
        for rewards in earned:
            for before, after in itertools.pairwise(rewards):
                if after < before:
                    return (
                        "warning",
                        f"fell from {before:g} to {after:g}. Give the total so far, not the step's own",
                    )
        return "ok", f"from 0 to {max(itertools.chain(*earned), default=0):g}"

    async def _repeatable(self) -> Outcome:
        self._second.open()  # so that it outlives each episode
        for script, record in zip(self._scripts, self._records, strict=True):
            for process in (self._second, self._first):
                if difference := _difference(record, await self._play(script, process)):
                    if not self._about.replays:
                        return "ok", f"no, as it declares: {difference}"
                    fix = "Seed chance by the task id and keep state in `self`, or declare `replays = False`"
                    return "failed", f"{difference}. {fix}"
        self._repeats = True
        return "ok", "the same actions gave the same observations each time"

    async def _isolation(self) -> Outcome:
        """Episodes take turns at each call. Each task runs twice, as it does in a group."""
        pairs = [pair for pair in zip(self._scripts, self._records, strict=True) for _ in range(2)]
        for some in itertools.batched(pairs, self._about.capacity or len(pairs), strict=False):
            try:
                records = await self._interleave([script for script, _ in some])
            except Busy as busy:
                return "warning", f"episodes will wait for each other: {busy}"
            except EnvironmentFault as fault:
                return "failed", f"episodes that run at once share state. Keep it in `self`. {fault}"
            for (_, alone), together in zip(some, records, strict=True):
                if self._repeats and (difference := _difference(alone, together)):
                    return "failed", f"beside other episodes, {difference}. Keep state in `self`"
        if not self._repeats:
            return "warning", "none failed beside others, but observations that vary cannot be compared"
        return "ok", f"{len(pairs)} interleaved episodes saw what they saw alone"

    async def _observations(self) -> Outcome:
        sizes = [len(_text(result)) for record in self._records for *_, result in record]
        message = f"{statistics.median(sizes):,.0f} characters at the median, {max(sizes):,} at most"
        if max(sizes) > _LARGE_OBSERVATION:
            return "warning", f"{message}. A few such fill a context: shorten them, or give them in pages"
        return "ok", message

    async def _latency(self) -> Outcome:
        message = "; ".join(
            f"{name} {1e3 * statistics.median(times):.1f} ms at the median, {1e3 * max(times):.1f} at most"
            for name, times in self._seconds.items()
            if times
        )
        if max(itertools.chain(*self._seconds.values())) > min(_SLOW_SECONDS, self._env.timeout_seconds / 2):
            return (
                "warning",
                f"{message}. The deadline, env.timeout_seconds, is {self._env.timeout_seconds:g} s",
            )
        noticeable = statistics.median(self._seconds["step"] or [0]) > _NOTICEABLE_SECONDS
        if noticeable and self._about.capacity != 1 and await self._steps_queue_up():
            fix = "Raise env.hosts if they compute, and do not block inside `async def`"
            return "warning", f"{message}. Steps hold each other up. {fix}"
        return "ok", message

    async def _steps_queue_up(self) -> bool:
        """Whether episodes take about as long side by side as one after another."""
        scripts = [script[:3] for script in self._scripts[: self._about.capacity]]
        start = time.perf_counter()
        for script in scripts:
            await self._play(script)
        middle = time.perf_counter()
        ends = await asyncio.gather(*map(self._play, scripts), return_exceptions=True)
        in_turn, at_once = middle - start, time.perf_counter() - middle
        return all(isinstance(end, list) for end in ends) and at_once > 0.8 * in_turn

    async def _memory(self) -> Outcome:
        before = self._first.memory()
        for script in itertools.islice(itertools.cycle(self._scripts), _LEAK_EPISODES):
            await self._play(script[:4])
        growth = (self._first.memory() - before) / _LEAK_EPISODES
        if growth > _LEAK_BYTES:
            return "warning", f"{growth / 1e6:.0f} MB stay behind after each episode. Release them in `close`"
        return "ok", f"{before / 1e6:.0f} MB, and steady over {_LEAK_EPISODES} episodes"

    async def _protocol(self) -> Outcome:
        from elision.services.environments.remote import protocol_fault

        (_, (task_id,)), *steps = self._scripts[0]
        moves = [move for _, move in steps]
        fault = await asyncio.to_thread(protocol_fault, self._env, task_id, moves)
        return ("failed", fault) if fault else ("ok", "a step that is sent twice is applied once")

    @contextlib.asynccontextmanager
    async def _seat(self, process: Any = None) -> AsyncIterator[Seat]:
        seat = Seat(self._pool, process or self._first)
        try:
            yield seat
        finally:
            fault = await seat.close()
        if fault:
            raise EnvironmentFault(f"in close: {fault}")

    async def _play(self, script: Script, process: Any = None, timed: bool = False) -> Record:
        return (await self._interleave([script], process, timed))[0]

    async def _interleave(
        self, scripts: list[Script], process: Any = None, timed: bool = False
    ) -> list[Record]:
        records: list[Record] = [[] for _ in scripts]
        async with contextlib.AsyncExitStack() as stack:
            seats = [await stack.enter_async_context(self._seat(process)) for _ in scripts]
            for calls in itertools.zip_longest(*scripts):
                for seat, record, call in zip(seats, records, calls, strict=True):
                    if call and not (len(record) > 1 and record[-1][2].done):
                        start = time.perf_counter()
                        record.append((*call, await seat.call(call[0], *call[1])))
                        if timed:
                            self._seconds[call[0]].append(time.perf_counter() - start)
        return records


def _text(result: str | Step) -> str:
    return result if isinstance(result, str) else result.observation


def _difference(first: Record, second: Record) -> str:
    for turn, ((*_, one), (*_, other)) in enumerate(zip(first, second, strict=False)):
        if one != other:
            where = f"step {turn}" if turn else "the reset"
            if _text(one) == _text(other):
                one, other = ((step.reward, step.done, step.success) for step in (one, other))
            else:
                start = max(len(commonprefix([_text(one), _text(other)])) - 30, 0)  # noqa: RUF071
                one, other = (_text(result)[start : start + 70] for result in (one, other))
            return f"{where} of task {first[0][1][0]} gave {one!r} and then {other!r}"
    return ""
