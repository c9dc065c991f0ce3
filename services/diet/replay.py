"""Replays recorded runs through a reducer, call by call, so that it sees only what came before."""

import asyncio
import os
import signal
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from itertools import batched
from multiprocessing import parent_process
from pathlib import Path
from threading import Thread
from typing import NamedTuple

from elision.rollout.data_file import DataFile
from elision.rollout.diet.conversation import Conversation
from elision.rollout.diet.meter import Meter, Tally, estimate
from elision.rollout.diet.reducer import Reducer, Reduction
from elision.rollout.diet.steps import Step, digests
from elision.rollout.errors import RunError
from elision.services.config.schema import Diet
from elision.services.diet.dieter import Dieter, rewriter_for
from elision.services.diet.logs import Messages
from elision.services.diet.reflector import Rewriter
from elision.services.diet.store import Store

_STORE_BYTES, _DAY = 256e6, 86400
_AT_ONCE = 8
"""Runs that wait for a reflector side by side."""


class Run(NamedTuple):
    path: Path
    name: str
    messages: Messages
    where: str = ""

    def conversation(self, signatures_bind: bool) -> Conversation:
        with DataFile(self.path, self.where):
            return Conversation(self.messages, signatures_bind)


def offline(options: Diet, key: str, rewriter: Rewriter | None = None) -> Dieter:
    """No agent is waiting, so a classifier on this machine takes as long as it needs."""
    if options.reducer == "llmlingua2":
        options = replace(options, reflector=replace(options.reflector, timeout_seconds=_DAY))
    return Dieter(options, Store(_STORE_BYTES, _DAY), rewriter or rewriter_for(options, key))


@dataclass(frozen=True)
class Replayed:
    name: str
    conversation: Conversation
    last_call: tuple[Step, ...]
    tally: Tally


async def replay(
    runs: Iterable[Run],
    dieter: Dieter,
    signatures_bind: bool,
    tokens: Callable[[str], float] = estimate,
    processes: int = 1,
) -> AsyncIterator[Replayed]:
    """In the order of `runs`. Where no model is asked, several processes can share the work."""
    alone = partial(_without_model, dieter.reducer, signatures_bind, tokens)
    if dieter.asks_a_model:
        for batch in batched(runs, _AT_ONCE, strict=False):
            for log in await asyncio.gather(
                *(_asking(dieter, signatures_bind, tokens, run) for run in batch)
            ):
                yield log
    else:
        for log in _in_processes(alone, runs, processes) if processes > 1 else map(alone, runs):
            yield log
            await asyncio.sleep(0)  # an interruption arrives only at a wait


def _in_processes(work: Callable[[Run], Replayed], runs: Iterable[Run], processes: int) -> Iterator[Replayed]:
    try:
        with ProcessPoolExecutor(processes, initializer=_follow_parent) as pool:
            yield from pool.map(work, runs, buffersize=2 * processes)
    except BrokenExecutor as error:
        raise RunError("a process that replays logs was killed, perhaps for lack of memory") from error


def _follow_parent() -> None:
    """Ctrl-C is the parent's to handle, and a parent that is killed leaves no worker behind."""

    def end() -> None:
        parent = parent_process()
        assert parent
        parent.join()
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    Thread(target=end, daemon=True).start()


def _without_model(
    reducer: Reducer, signatures_bind: bool, tokens: Callable[[str], float], run: Run
) -> Replayed:
    conversation = run.conversation(signatures_bind)
    steps, reduction = tuple(conversation.steps), Reduction()
    meter, sent = Meter(steps, reducer.prices, tokens), steps
    for count in range(1, len(steps)):
        reduction = reducer.reduce(steps[:count], since=reduction)
        meter.call(sent := reduction.steps)
    return Replayed(run.name, conversation, sent, meter.finish())


async def _asking(
    dieter: Dieter, signatures_bind: bool, tokens: Callable[[str], float], run: Run
) -> Replayed:
    conversation = run.conversation(signatures_bind)
    steps, sent = conversation.steps, tuple(conversation.steps)
    meter, names = Meter(steps, dieter.reducer.prices, tokens), digests(steps, run.name.encode())
    for count in range(1, len(steps)):
        sent = (await dieter.reduce(steps[:count], names[:count])).steps
        meter.call(sent)
    return Replayed(run.name, conversation, sent, meter.finish())
