"""A worker process, seen from its host: every call has a deadline, and its death has a cause."""

import asyncio
import contextlib
import itertools
import os
import pickle
import signal
import socket
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from typing import Any

import psutil

from elision.rollout.envs.environment import Crash, EnvironmentFault
from elision.rollout.envs.instance import Description
from elision.services.config.schema import Env
from elision.services.environments import worker

_ANSWER_SECONDS = 5
_WATCH_SECONDS = 0.25
_LAST_WORDS = 2000


class Lost(EnvironmentFault):
    """The process died, and nothing points to this call more than to another."""


@dataclass(slots=True)
class _Call:
    instance: int
    method: str
    seconds: float
    result: asyncio.Future[Any]
    timer: asyncio.TimerHandle


class Process:
    """`worn` says that it has a stuck thread or has grown too much, and should take no more episodes."""

    def __init__(self, env: Env, start_seconds: float) -> None:
        self.instances: set[int] = set()
        self.worn = False
        self.death = ""
        self.suspects: set[int] = set()
        """The instances that were in a call when it died."""
        self._env = env
        self._loop = asyncio.get_running_loop()
        self._numbers = itertools.count(1)
        self._calls: dict[int, _Call] = {}
        self._outbox: list[Any] = []
        self._cause = ""
        self._gauge: psutil.Process | None = None
        self._writer: asyncio.StreamWriter | None = None
        self.ended = asyncio.create_task(self._live())
        self.ready = asyncio.create_task(self._describe(start_seconds))
        self.ready.add_done_callback(lambda task: task.cancelled() or task.exception())  # none may be waiting

    def open(self) -> int:
        self.instances.add(instance := next(self._numbers))
        return instance

    def call(self, instance: int, method: str, arguments: Any, seconds: float) -> asyncio.Future[Any]:
        result = self._loop.create_future()
        if self.death:
            result.set_exception(Lost(self.death))
            return result
        number = next(self._numbers)
        timer = self._loop.call_later(seconds, self._expire, number)
        self._calls[number] = _Call(instance, method, seconds, result, timer)
        if not self._outbox:
            self._loop.call_soon(self._flush)
        self._outbox.append((number, instance, method, arguments))
        return result

    def stop(self) -> None:
        """Have it close what is open and exit. `ended` tells when it has."""
        self.death = self.death or "the environment's process was stopped"
        if self._writer and not self._writer.is_closing():
            with contextlib.suppress(OSError):
                self._writer.write_eof()
            self._loop.call_later(worker.CLOSING_SECONDS + 1, self._kill, "was stopped")

    def memory(self) -> int:
        with contextlib.suppress(psutil.Error):
            return self._gauge.memory_info().rss if self._gauge else 0
        return 0

    def cpu(self) -> float:
        """The cores that it has used since this was last asked."""
        with contextlib.suppress(psutil.Error):
            return self._gauge.cpu_percent() / 100 if self._gauge else 0.0
        return 0.0

    async def _describe(self, seconds: float) -> Description:
        instance = next(self._numbers)
        try:
            description: Description = await self.call(instance, "describe", (), seconds)
            await self.call(instance, "close", (), seconds)
        except Exception:
            self.stop()
            raise
        self._watch_memory(self.memory())
        return description

    async def _live(self) -> None:
        ours, theirs = socket.socketpair()
        with tempfile.TemporaryFile() as last_words:
            with theirs:
                files = theirs.fileno(), last_words.fileno()
                command = sys.executable, "-P", "-u", "-m", worker.__name__, *map(str, files)
                self._child = await asyncio.create_subprocess_exec(
                    *command, pass_fds=files, stdin=subprocess.DEVNULL, stdout=2, start_new_session=True
                )
            with contextlib.suppress(psutil.Error):
                self._gauge = psutil.Process(self._child.pid)
            reader, writer = await asyncio.open_unix_connection(sock=ours)
            exited = asyncio.create_task(self._child.wait())
            exited.add_done_callback(lambda _: writer.close())  # a fork of it may hold the other end open
            try:
                path = [*sys.path, os.curdir]  # `module:Class` is also looked for in the working folder
                writer.write(
                    worker.frame((self._env.name, self._env.options, self._env.timeout_seconds, path))
                )
                self._writer = writer
                self._flush()
                if self.death:
                    self.stop()
                await self._listen(reader)
            finally:
                self._kill("")
                writer.close()
            code = await exited
            last_words.seek(0)
            self._bury(code, last_words.read(_LAST_WORDS).decode(errors="replace"))

    async def _listen(self, reader: asyncio.StreamReader) -> None:
        with contextlib.suppress(EOFError, OSError):
            while True:
                size = int.from_bytes(await reader.readexactly(worker.HEADER_BYTES))
                for number, result in pickle.loads(await reader.readexactly(size)):
                    if result is worker.PROGRESS:
                        self._extend(number)
                    else:
                        self._settle(number, result)

    def _flush(self) -> None:
        if self._writer and self._outbox and not self.death and not self._writer.is_closing():
            self._writer.write(worker.frame(self._outbox))
            self._outbox = []

    def _extend(self, number: int) -> None:
        if call := self._calls.get(number):
            call.timer.cancel()
            call.timer = self._loop.call_later(call.seconds, self._expire, number)

    def _settle(self, number: int, result: Any) -> None:
        if call := self._calls.pop(number, None):
            call.timer.cancel()
            if not call.result.done():
                (call.result.set_exception if isinstance(result, Exception) else call.result.set_result)(
                    result
                )

    def _expire(self, number: int) -> None:
        """Blame a late call only once the process shows that it could have answered."""
        call = self._calls[number]
        if call.method == "abort":
            self._kill("was frozen by a call that never yields")
            return

        def blame(stack: asyncio.Future[str]) -> None:
            if not stack.exception():
                self._settle(
                    number, Crash(f"{call.method}: no reply in {call.seconds:g} s\n{stack.result()}".strip())
                )

        self.worn = True
        self.call(call.instance, "abort", (), _ANSWER_SECONDS).add_done_callback(blame)

    def _watch_memory(self, start: int) -> None:
        if self.death:
            return
        given, used = self._env.memory_gb, self.memory()
        limit = given * 1e9 if given else start + psutil.virtual_memory().total / 4
        self.worn |= used > (start + limit) / 2
        if used > limit:
            self._kill(f"took {used / 1e9:.2f} GB, and the limit (env.memory_gb) is {limit / 1e9:.2f}")
        self._loop.call_later(_WATCH_SECONDS, self._watch_memory, start)

    def _kill(self, cause: str) -> None:
        if not self.ended.done():
            self._cause = self._cause or cause
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._child.pid, signal.SIGKILL)

    def _bury(self, code: int, last_words: str) -> None:
        if last_words.startswith("Timeout"):
            self._cause, last_words = "was frozen by a call that never yields", ""
        cause = self._cause or (
            f"died: {signal.strsignal(-code)}" if code < 0 else f"exited with code {code}"
        )
        self.death = (
            f"the environment's process {cause}\n{last_words.partition('Extension modules')[0]}".strip()
        )
        self.suspects = {call.instance for call in self._calls.values()}
        fault = Crash if len(self.suspects) == 1 else Lost
        for number in list(self._calls):
            self._settle(number, fault(self.death))
