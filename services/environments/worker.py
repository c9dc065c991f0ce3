"""The child process that runs an environment's own code, one thread for each episode.

It reads batches of `(call, instance, method, arguments)` from its parent, and sends back `(call, result)`.
A thread keeps to its episode, so an object that is tied to a thread, such as a SQLite connection, works.
"""

import asyncio
import contextlib
import faulthandler
import os
import pickle
import queue
import signal
import socket
import sys
import threading
import time
import traceback
from functools import partial
from typing import Any

from elision.rollout import envs
from elision.rollout.envs.environment import ActionFault, Busy, Crash, EnvironmentFault
from elision.rollout.envs.instance import Instance, shared_loop
from elision.rollout.errors import UsageError
from elision.rollout.redaction import redact

HEADER_BYTES = 8
FROZEN_SECONDS = 10
"""How long one call may keep the interpreter from all others, before its process is ended."""
CLOSING_SECONDS = 3
PROGRESS = ...
"""Sent in place of a result before each step of a demonstration, which gets a deadline of its own."""
_MAX_MESSAGE = 4000


def frame(message: Any) -> bytes:
    """Both ends are ours, on a private socket pair: no pickle comes from the network."""
    data = pickle.dumps(message)
    return len(data).to_bytes(HEADER_BYTES) + data


def _fault(error: BaseException) -> Exception:
    """The error as one of our own classes, which the parent can read without the environment's modules."""
    for kind in (UsageError, Busy, ActionFault, Crash, EnvironmentFault):
        if isinstance(error, kind):
            return kind(_clipped(str(error)))
    return Crash(_clipped("".join(traceback.format_exception(error, limit=-4))))


def _clipped(text: str) -> str:
    text = redact(text).strip().encode(errors="replace").decode() or "no message"
    half = _MAX_MESSAGE // 2
    return text if len(text) <= _MAX_MESSAGE else f"{text[:half]} ... {text[-half:]}"


class _Seat(threading.Thread):
    def __init__(self, worker: Worker) -> None:
        super().__init__(daemon=True)
        self.calls: queue.SimpleQueue[tuple[int, str, Any]] = queue.SimpleQueue()
        self._worker = worker
        self._instance: Instance | None = None
        self.start()

    def run(self) -> None:
        worker, method = self._worker, ""
        while method != "close":
            call, method, arguments = self.calls.get()
            try:
                result = self._apply(call, method, arguments)
                worker.saw(method, result)
            except BaseException as error:
                result = _fault(error)
            worker.results.put((call, result))

    def _apply(self, call: int, method: str, arguments: Any) -> Any:
        worker = self._worker
        if method == "copy":
            source = worker.seats[arguments[0]]._instance
            self._instance = source and source.copy()
            return None
        if not self._instance and method != "close":
            self._instance = Instance(envs.create(worker.name, worker.options))
        if method == "demonstrate":
            arguments = *arguments, partial(worker.results.put, (call, PROGRESS))
        return self._instance and getattr(self._instance, method)(*arguments)

    def abort(self) -> str:
        """Close the episode beside a call that is stuck, and say where that call is."""
        self.calls.put((0, "close", ()))
        stuck = sys._current_frames().get(self.ident or 0)
        where = "".join(traceback.format_stack(stuck, limit=4)) if stuck else ""
        if self._instance:
            threading.Thread(target=self._instance.close, name="closing", daemon=True).start()
        return where


class Worker:
    def __init__(self, parent: socket.socket, last_words: int) -> None:
        self.results: queue.SimpleQueue[tuple[int, Any]] = queue.SimpleQueue()
        self._parent, self._reader, self._last_words = parent, parent.makefile("rb"), last_words
        self.seats: dict[int, _Seat] = {}
        self._replays: bool | None = None
        self._warm = False
        self.name, self.options, self._deadline, sys.path[:] = self._read()

    def run(self) -> None:
        """Serve until the parent hangs up, as it also does by dying."""
        faulthandler.enable(self._last_words, all_threads=False, c_stack=False)
        threading.Thread(target=self._send, daemon=True).start()
        loop = shared_loop()
        loop.call_soon_threadsafe(self._show_life)
        with contextlib.suppress(EOFError, OSError, pickle.UnpicklingError):  # the last: in mid-message
            while True:
                for call, number, method, arguments in self._read():
                    if method == "abort":  # answered from the loop, to show that the loop still turns
                        loop.call_soon_threadsafe(self._abort, call, number)
                    else:
                        seat = self.seats[number] = self.seats.get(number) or _Seat(self)
                        seat.calls.put((call, method, arguments))
        self._finish()

    def saw(self, method: str, result: Any) -> None:
        if method == "describe":
            self._replays = result.replays
        self._warm |= method == "step"

    def _read(self) -> Any:
        return pickle.loads(self._reader.read(int.from_bytes(self._reader.read(HEADER_BYTES))))

    def _send(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                batch = [self.results.get()]
                while not self.results.empty():
                    batch.append(self.results.get())
                self._parent.sendall(frame(batch))

    def _abort(self, call: int, number: int) -> None:
        seat = self.seats.pop(number, None)
        self.results.put((call, seat.abort() if seat else ""))

    def _show_life(self) -> None:
        """Put off the watchdog, which needs no interpreter lock to end the process.

        It is impatient only where others are kept waiting and can be replayed elsewhere, and where no
        first use of shared data can explain the silence.
        """
        for number, seat in list(self.seats.items()):
            if seat.ident and not seat.is_alive():
                del self.seats[number]
        if self._replays is not None:
            hurried = self._replays and self._warm and len(self.seats) > 1
            seconds = FROZEN_SECONDS + (0 if hurried else self._deadline)
            faulthandler.dump_traceback_later(seconds, exit=True, file=self._last_words)
        asyncio.get_running_loop().call_later(0.5, self._show_life)

    def _finish(self) -> None:
        seats = list(self.seats.values())
        for seat in seats:
            seat.calls.put((0, "close", ()))
        deadline = time.monotonic() + CLOSING_SECONDS
        for thread in (*seats, *(thread for thread in threading.enumerate() if thread.name == "closing")):
            thread.join(max(deadline - time.monotonic(), 0))
        os.killpg(0, signal.SIGKILL)  # with whatever the environment started


if __name__ == "__main__":
    connection, last_words = map(int, sys.argv[1:])
    os.set_inheritable(connection, False)
    Worker(socket.socket(fileno=connection), last_words).run()
