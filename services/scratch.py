"""Local folders that do not pile up, even where their processes are killed."""

import contextlib
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from filelock import FileLock

_PREFIX = "elision-"


@contextlib.contextmanager
def scratch_folder(parent: Path | None = None) -> Iterator[Path]:
    """A process holds a lock in its folder. Whoever makes the next one removes those whose lock is free."""
    folder = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=parent))
    try:
        with FileLock(folder / ".lock"):
            (folder / ".scratch-folder").touch()
            for mark in folder.parent.glob(f"{_PREFIX}*/.scratch-folder"):
                if mark.parent != folder:
                    with contextlib.suppress(OSError), FileLock(mark.parent / ".lock", blocking=False):
                        shutil.rmtree(mark.parent)
            yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)
