"""ScienceWorld's simulator, which is one JVM for each running episode."""

import contextlib
import queue
from typing import Any

from py4j.java_gateway import GatewayParameters, JavaGateway, launch_gateway
from scienceworld.constants import BASEPATH, JAR_PATH

_JAVA_OPTIONS = ["-Xmx512m", "-XX:+UseSerialGC", "-XX:-UsePerfData"]
_idle: queue.LifoQueue["Simulator"] = queue.LifoQueue()


class Simulator:
    """Talks to Java directly: the package's own step also lists every valid action, which is slow."""

    def __init__(self) -> None:
        # The token keeps other users of this machine out of the JVM.
        port, token, self._process = launch_gateway(
            classpath=JAR_PATH,
            javaopts=_JAVA_OPTIONS,
            cwd=BASEPATH,
            die_on_exit=True,
            enable_auth=True,
            return_proc=True,
        )
        self._gateway = JavaGateway(gateway_parameters=GatewayParameters(port=port, auth_token=token))
        self.world: Any = self._gateway.jvm.scienceworld.runtime.pythonapi.PythonInterface()

    @staticmethod
    def borrow() -> "Simulator":
        """An idle simulator, or a new one. The environment's `capacity` bounds how many there are."""
        with contextlib.suppress(queue.Empty):
            while (simulator := _idle.get_nowait())._process.poll() is not None:
                pass
            return simulator
        return Simulator()

    def give_back(self) -> None:
        _idle.put(self)

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()
        self._gateway.close()
