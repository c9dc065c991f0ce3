"""Ends a private Ray's processes when its command is killed. Ray's own agents would run on."""

import contextlib
import subprocess
import sys
from collections.abc import Iterator

import psutil


@contextlib.contextmanager
def reaping(processes: list[psutil.Process]) -> Iterator[None]:
    """They are killed once this block ends, or this process does."""
    command = [sys.executable, "-P", "-m", __name__, *(f"{p.pid}:{p.create_time()}" for p in processes)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True):
        yield


if __name__ == "__main__":
    sys.stdin.read()
    for argument in sys.argv[1:]:
        pid, created = argument.split(":")
        with contextlib.suppress(psutil.Error):
            if (
                abs((process := psutil.Process(int(pid))).create_time() - float(created)) < 1
            ):  # ids are reused
                process.kill()
