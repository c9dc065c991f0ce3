"""A running OpenEnv server. Each episode is one WebSocket session."""

import contextlib
import json
from collections.abc import Sequence
from typing import Any

from websockets.exceptions import WebSocketException
from websockets.sync.client import ClientConnection, connect

from elision.rollout.envs.adapters.seeded import Seeded
from elision.rollout.envs.data import shared
from elision.rollout.envs.environment import Busy, Crash, Step
from elision.rollout.envs.http import CONNECT_SECONDS, Server
from elision.rollout.envs.instance import MAX_REPLY_BYTES
from elision.rollout.errors import unknown


@shared
def _about(url: str, token: str) -> tuple[str, dict[str, Any]]:
    """The server's description, and the schema of its actions."""
    server = Server(url, token)
    schema = server.introduction("/schema", "OpenEnv")["action"]
    schema.get("properties", {}).pop("metadata", None)
    return server.introduction("/metadata", "OpenEnv").get("description", ""), schema


class OpenEnv(Seeded):
    """An action with one text field is written as plain text, and any other as a JSON object."""

    def __init__(
        self,
        name: str,
        /,
        instructions: str = "",
        observation_field: str = "",
        train_tasks: int = 1000,
        test_tasks: int = 200,
        reward: str = "sum",
        reward_range: Sequence[float] | None = None,
        replays: bool = False,
        token: str = "",
    ) -> None:
        super().__init__(train_tasks, test_tasks, reward, reward_range)
        self._server = Server(name.partition("+")[2], token)
        description, schema = _about(self._server.url, token)
        fields = schema.get("properties", {})
        needed = schema.get("required") or list(fields)
        self._field = needed[0] if len(needed) == 1 and _is_free_text(fields[needed[0]]) else None
        form = "" if self._field else f"An action is a JSON object with this schema: {json.dumps(schema)}"
        self.instructions = f"{instructions or description} {form}".strip()
        self.replays, self._shown = replays, observation_field
        self._socket: ClientConnection | None = None
        self._closing = contextlib.ExitStack()
        self._reward = 0.0

    def reset(self, task_id: str) -> str:
        session = connect(
            f"ws{self._server.url[4:]}/ws",
            additional_headers=self._server.headers,
            proxy=None,
            open_timeout=CONNECT_SECONDS,
            ping_interval=None,
            max_size=MAX_REPLY_BYTES,
        )
        self._socket = self._closing.enter_context(session)
        return self._text(self._exchange("reset", {"seed": int(task_id)}))

    def step(self, action: str) -> Step:
        try:
            data = self._exchange("step", {self._field: action} if self._field else json.loads(action))
        except (ValueError, RecursionError) as error:
            return Step(f"That action is not valid: {error}", self._reward)
        self._reward = self.earn(data.get("reward"))
        return Step(self._text(data), self._reward, data.get("done", False))

    def close(self) -> None:
        self._closing.close()

    def _exchange(self, kind: str, data: Any) -> dict[str, Any]:
        assert self._socket
        try:
            with contextlib.suppress(WebSocketException):  # a full server has said so, and hung up
                self._socket.send(json.dumps({"type": kind, "data": data}))
            message = json.loads(self._socket.recv())
        except (WebSocketException, json.JSONDecodeError) as error:
            raise Crash(f"{self._server.url}: {error}") from None
        reply: dict[str, Any] = message["data"]
        if message["type"] != "error":
            return reply
        if reply.get("code") == "VALIDATION_ERROR" and kind == "step":
            errors = reply.get("errors", ())
            raise ValueError("; ".join(f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in errors))
        fault = Busy if reply.get("code") == "CAPACITY_REACHED" else Crash
        raise fault(f"{self._server.url}: {reply.get('message')}")

    def _text(self, data: dict[str, Any]) -> str:
        # Metadata is for the trainer, and may give the answer away.
        fields = {name: value for name, value in data["observation"].items() if name != "metadata"}
        if self._shown:
            if self._shown not in fields:
                raise unknown("env.options.observation_field", self._shown, fields)
            fields = {self._shown: fields[self._shown]}
        value = next(iter(fields.values())) if len(fields) == 1 else fields
        return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _is_free_text(schema: dict[str, Any]) -> bool:
    return schema.get("type") == "string" and "enum" not in schema
