"""Ray clusters of several nodes on this machine, which tests start and end by their process ids."""

import contextlib
import os
import secrets
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.provider import free_port
from tests.system.command import Command


class Cluster(contextlib.ExitStack):
    def __init__(self, head="127.0.0.1", **env):
        super().__init__()
        self.head, self.port = head, free_port()
        self.address = f"{head}:{self.port}"
        self.folder = self.enter_context(tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True))
        self.env = {
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(16),
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S": "200",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"
            if head == "127.0.0.1"
            else "1",  # 0 keeps Ray on loopback
            "PYTHONPATH": os.pathsep.join([str(Path.cwd()), os.environ.get("PYTHONPATH", "")]),
            **env,
        }

    def start_head(self, *options, inside=(), dashboard=False):
        head = (
            "--head",
            f"--port={self.port}",
            f"--temp-dir={self.folder}",
            f"--include-dashboard={dashboard}",
        )
        return self._start(self.head, *head, *options, inside=inside)

    def start_node(self, address, *options, inside=()):
        return self._start(address, f"--address={self.address}", *options, inside=inside)

    def elision(self, *arguments, inside=(), **env):
        return Command(*arguments, f"ray.address={self.address}", env=self.env | env, inside=inside)

    def python(self, code, inside=()):
        """Runs as a driver, and returns what it prints."""
        code = f"import ray\nray.init('{self.address}', logging_level='ERROR', log_to_driver=False)\n{code}"
        env = os.environ | self.env
        return subprocess.run(
            [*inside, sys.executable, "-c", code], env=env, stdout=subprocess.PIPE, text=True, check=True
        ).stdout

    def _start(self, address, *options, inside):
        fixed = "--block", f"--node-ip-address={address}", "--object-store-memory=200000000", "--num-cpus=2"
        node = self.enter_context(
            Command("start", *fixed, *options, program="ray", env=self.env, inside=inside)
        )
        node.until(lambda: "Ray runtime started" in node.log() + node.printed())
        return node


class Network(contextlib.ExitStack):
    """Hosts in network namespaces of their own, on a switch that reaches nothing else."""

    def __init__(self):
        super().__init__()
        self._switch = f"elision-{secrets.token_hex(3)}"
        if not shutil.which("ip") or subprocess.run(["ip", "netns", "add", self._switch]).returncode:
            pytest.skip("needs `ip`, and the right to make network namespaces")
        self.callback(_ip, "netns", "delete", self._switch)
        _ip("-n", self._switch, "link", "add", "switch", "up", "type", "bridge")

    @staticmethod
    def address(number):
        return f"192.0.2.{number}"

    def host(self, number):
        """Returns the command that runs a program there."""
        _ip("netns", "add", name := f"{self._switch}-{number}")
        self.callback(_ip, "netns", "delete", name)
        _ip("-n", self._switch, "link", "add", f"port{number}", "type", "veth", "peer", "eth0", "netns", name)
        _ip("-n", self._switch, "link", "set", f"port{number}", "master", "switch", "up")
        _ip("-n", name, "address", "add", f"{self.address(number)}/24", "dev", "eth0")
        for link in ("lo", "eth0"):
            _ip("-n", name, "link", "set", link, "up")
        _ip("-n", name, "route", "add", "default", "dev", "eth0")
        return "ip", "netns", "exec", name

    def cut_off(self, number):
        """Its packets vanish, and its processes still reach the disk."""
        _ip("-n", self._switch, "link", "set", f"port{number}", "nomaster")


def _ip(*arguments):
    subprocess.run(["ip", *arguments], check=True)
