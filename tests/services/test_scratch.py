import subprocess
import sys

from elision.services.scratch import scratch_folder

KILLED = """
import os, pathlib, sys
from elision.services.scratch import scratch_folder
with scratch_folder(pathlib.Path(sys.argv[1])):
    os.kill(os.getpid(), 9)
"""


def test_only_a_dead_process_folder_is_swept(tmp_path):
    (users := tmp_path / "elision-mine").mkdir()
    with scratch_folder(tmp_path) as live:
        subprocess.run([sys.executable, "-c", KILLED, tmp_path])
        assert len(list(tmp_path.iterdir())) == 3
        with scratch_folder(tmp_path) as new:
            assert set(tmp_path.iterdir()) == {users, live, new}
    assert list(tmp_path.iterdir()) == [users]
