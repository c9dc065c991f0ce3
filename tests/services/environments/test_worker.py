"""An environment's process, whose host is played by the test."""

import signal
import socket
import subprocess
import sys

from elision.services.environments import worker


def test_episodes_are_closed_when_the_host_dies_in_mid_message(tmp_path, events):
    ours, theirs = socket.socketpair()
    command = sys.executable, "-m", worker.__name__, str(theirs.fileno()), "2"
    with subprocess.Popen(command, pass_fds=[theirs.fileno()], start_new_session=True) as child, ours:
        theirs.close()
        ours.sendall(worker.frame(("tests.environments:Moody", {"folder": str(tmp_path)}, 30, sys.path)))
        ours.sendall(worker.frame([(1, 1, "reset", ("t",))]))
        assert ours.recv(1 << 16)
        ours.sendall(worker.frame([(2, 1, "step", ("a" * 100, False))])[:-50])
    assert events()[-1] == "close t"
    assert child.returncode == -signal.SIGKILL  # its whole group, with what the environment started
