"""Our types as the messages of environment.proto, and back."""

import asyncio
from dataclasses import asdict

from google.protobuf.message import Message

from elision.protos import environment_pb2 as pb
from elision.rollout.envs.environment import Move, Step
from elision.rollout.envs.instance import Demonstration
from elision.services.batching import take_ready

_BATCH_BYTES = 8 << 20


def step_reply(step: Step) -> pb.StepReply:
    return pb.StepReply(
        observation=step.observation, reward=step.reward, done=step.done, success=step.success
    )


def step_of(reply: pb.StepReply) -> Step:
    return Step(reply.observation, reply.reward, reply.done, reply.success)


def demonstration(shown: Demonstration) -> pb.Demonstration:
    return pb.Demonstration(
        task=shown.task, moves=map(asdict, shown.moves), steps=map(step_reply, shown.steps)
    )


def demonstration_of(task_id: str, shown: pb.Demonstration) -> Demonstration:
    moves = [Move(move.thought, move.action, move.is_answer, move.memory) for move in shown.moves]
    return Demonstration(task_id, shown.task, moves, list(map(step_of, shown.steps)))


async def batch[T: Message](waiting: asyncio.Queue[T]) -> list[T]:
    """The next message, with those behind it that fit in one batch."""
    return [await waiting.get(), *take_ready(waiting, lambda message: message.ByteSize(), _BATCH_BYTES)]
