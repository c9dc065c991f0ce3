"""A gRPC server in any language, behind our interface."""

import contextlib
import json
import uuid
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import grpc

from elision.protos import environment_pb2 as pb
from elision.protos.environment_pb2_grpc import EnvironmentStub
from elision.rollout.envs.data import shared
from elision.rollout.envs.environment import (
    ActionFault,
    Busy,
    Crash,
    Environment,
    EnvironmentFault,
    Split,
    Step,
)
from elision.rollout.envs.instance import MAX_REPLY_BYTES, Demonstration, Demonstrator
from elision.rollout.errors import UsageError
from elision.services.config.schema import Env
from elision.services.environments import messages
from elision.services.rpc import Endpoint

_DESCRIBE_SECONDS = 10
# Steps are numbered, so gRPC may send any call again.
_RETRIES = {
    "maxAttempts": 5,
    "initialBackoff": "0.2s",
    "maxBackoff": "2s",
    "backoffMultiplier": 2,
    "retryableStatusCodes": ["UNAVAILABLE"],
}
_OPTIONS = [
    ("grpc.service_config", json.dumps({"methodConfig": [{"name": [{}], "retryPolicy": _RETRIES}]})),
    ("grpc.max_receive_message_length", 4 * MAX_REPLY_BYTES),  # room for a few million task ids
    ("grpc.max_reconnect_backoff_ms", 1000),
    ("grpc.enable_http_proxy", 0),
]


class Connection:
    def __init__(self, name: str, token: str, authority: str) -> None:
        endpoint = Endpoint(name.partition("://")[2].rstrip("/"), token)
        self._name, self._metadata = name, endpoint.metadata
        if name.lower().startswith("grpcs:"):
            try:
                trusted = Path(authority).read_bytes() if authority else None
            except OSError as error:
                raise UsageError(f"cannot read env.options.authority {authority}: {error.strerror}") from None
            channel = grpc.secure_channel(endpoint.address, grpc.ssl_channel_credentials(trusted), _OPTIONS)
        elif authority:
            raise UsageError("env.options.authority is for TLS: begin the URL with grpcs://")
        else:
            channel = grpc.insecure_channel(endpoint.address, _OPTIONS)
        self._stub = EnvironmentStub(channel)
        try:
            self.about: pb.Description = self.call("Describe", pb.DescribeRequest(), _DESCRIBE_SECONDS)
        except EnvironmentFault as error:
            raise UsageError(f"no environment answers at {error}") from None

    def call(self, method: str, request: Any, timeout: float | None = None) -> Any:
        try:
            return getattr(self._stub, method)(request, metadata=self._metadata, timeout=timeout)
        except grpc.RpcError as error:
            code, details = error.code(), error.details()
        message = f"{self._name}: {method} gave {code.name}: {details}"
        if code is grpc.StatusCode.UNAUTHENTICATED:
            message += " (env.options.token)"
        if code is grpc.StatusCode.RESOURCE_EXHAUSTED and "larger than max" in details:
            raise Crash(message)
        if code is grpc.StatusCode.RESOURCE_EXHAUSTED and method != "Step":
            raise Busy(message)
        blamed = code is grpc.StatusCode.ABORTED and method == "Step"
        raise (ActionFault if blamed else EnvironmentFault)(message)


connect = shared(Connection)


class Remote(Environment, Demonstrator):
    def __init__(self, name: str, /, token: str = "", authority: str = "") -> None:
        self._server = connect(name, token, authority)
        about = self._server.about
        self.instructions, self.max_turns = about.instructions, about.max_turns
        self.replays, self.capacity = not about.never_replay, about.capacity or None
        self._episode_id, self._task_id, self._steps = uuid.uuid4().hex, "", 0

    @property
    def has_expert(self) -> bool:
        return self._server.about.has_expert

    def tasks(self, split: Split) -> Sequence[str]:
        return list(self._server.call("ListTasks", pb.ListTasksRequest(split=split)).task_ids)

    def reset(self, task_id: str) -> str:
        self._task_id = task_id
        return str(
            self._server.call("Reset", pb.ResetRequest(episode_id=self._episode_id, task_id=task_id)).task
        )

    def step(self, action: str, is_answer: bool = False) -> Step:
        self._steps += 1
        request = pb.StepRequest(
            episode_id=self._episode_id, number=self._steps, action=action, is_answer=is_answer
        )
        return messages.step_of(self._server.call("Step", request))

    def answer(self, text: str) -> Step:
        return self.step(text, is_answer=True)

    def demonstrate(self, task_id: str, max_turns: int) -> Demonstration:
        request = pb.DemonstrateRequest(task_id=task_id, max_turns=max_turns)
        return messages.demonstration_of(task_id, self._server.call("Demonstrate", request))

    def close(self) -> None:
        if self._task_id:
            self._server.call("Close", pb.CloseRequest(episode_id=self._episode_id))


def protocol_fault(env: Env, task_id: str, moves: list[tuple[str, bool]]) -> str:
    """How a server breaks the rules for step numbers and for Close, or nothing."""
    server = connect(env.name, env.options.get("token", ""), env.options.get("authority", ""))
    episode_id = uuid.uuid4().hex

    def step(number: int, action: str, is_answer: bool) -> pb.StepReply | None:
        request = pb.StepRequest(episode_id=episode_id, number=number, action=action, is_answer=is_answer)
        with contextlib.suppress(EnvironmentFault):
            reply: pb.StepReply = server.call("Step", request, env.timeout_seconds)
            return reply
        return None

    try:
        server.call("Close", pb.CloseRequest(episode_id=episode_id), env.timeout_seconds)
    except EnvironmentFault as fault:
        return f"closing an episode that does not exist must not be an error: {fault}"
    server.call("Reset", pb.ResetRequest(episode_id=episode_id, task_id=task_id), env.timeout_seconds)
    try:
        if step(2, "xyzzy", False) is not None:
            return (
                "step 2 was accepted before step 1. Answer any number but the last or the next with an error"
            )
        for number, move in enumerate(moves, 1):
            reply = step(number, *move)
            if reply is None or step(number, *move) != reply:
                return (
                    f"step {number}, sent twice, gave two results. Keep the last reply, and return it again"
                )
            if reply.done:
                break
        return ""
    finally:
        server.call("Close", pb.CloseRequest(episode_id=episode_id), env.timeout_seconds)
