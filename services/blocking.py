"""Blocking calls that also work where an event loop is already running, as in a notebook."""

import asyncio
from collections.abc import Coroutine
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any


def run[T](work: Coroutine[Any, Any, T]) -> T:
    """Like `asyncio.run`: Ctrl-C cancels `work`, and is raised once that has cleaned up."""
    running: Future[asyncio.Task[Any] | None] = Future()

    async def main() -> T:
        running.set_result(asyncio.current_task())
        return await work

    if not _has_a_loop():
        return asyncio.run(work)
    with ThreadPoolExecutor(1) as thread:  # a thread can run only one loop
        try:
            return thread.submit(asyncio.run, main()).result()
        except KeyboardInterrupt:
            if task := running.result():
                with suppress(RuntimeError):  # its loop has just closed
                    task.get_loop().call_soon_threadsafe(task.cancel)
            raise


def _has_a_loop() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True
