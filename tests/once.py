"""Makes a costly fixture once, however many of pytest's workers ask for it."""

import os
import pickle
import tempfile
from pathlib import Path

from filelock import FileLock


def once(tmp_path_factory, name, make):
    """`make` gets a new folder."""
    base = tmp_path_factory.getbasetemp()
    shared = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
    with FileLock(shared / f"{name}.lock"):
        if not (file := shared / f"{name}.pickle").exists():
            file.write_bytes(pickle.dumps(make(Path(tempfile.mkdtemp(prefix=name, dir=shared)))))
        return pickle.loads(file.read_bytes())
