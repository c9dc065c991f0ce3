"""Runs the analysis's trials in one process, with a simulated model on in-process environments."""

from contextlib import asynccontextmanager

from elision.rollout import grammar
from elision.rollout.envs.instance import Instance
from elision.rollout.script import written
from elision.trainer.forks import Forks
from tests import reader


class LocalSession:
    def __init__(self, create_environment):
        self._create_environment = create_environment

    async def reset(self, task_id):
        self.instance = Instance(self._create_environment())
        return self.instance.reset(task_id)

    async def step(self, action, is_answer):
        return self.instance.step(action, is_answer)

    async def copy(self, source):
        self.instance = source.instance.copy()


def create_forks(create_environment):
    @asynccontextmanager
    async def open_session():
        yield LocalSession(create_environment)

    return Forks(open_session, True)


def create_sampler_factory(chat, model):
    """`model(texts, thinks, rng)` returns the text of a reply."""

    def create_sampler(rng):
        async def sample(prompt, max_tokens):
            ids = chat.reply(model([message.text for message in prompt.messages], prompt.thinks, rng))
            is_prefilled = not prompt.thinks and chat.decode(ids).startswith(grammar.NO_THOUGHT)
            return written(ids[len(chat.no_thought) * is_prefilled :])

        return sample

    return create_sampler


def create_noisy_model(error_rate, paraphrase_rate):
    """Return a model for the vault whose noise is independent between contexts, even under one seed.

    In each turn it fails the episode with probability `error_rate`, and it spells its action differently from
    the expert with probability `paraphrase_rate`.
    """

    def generate_reply(texts, thinks, rng):
        rng.seed(f"{rng.random()}{texts}{thinks}")
        reply = grammar.parse(reader.reply(texts, thinks, rng))
        thought = reply.thought and f"{reply.thought} {rng.randrange(100, 1000)}"
        if rng.random() < error_rate:
            return grammar.write(grammar.Reply(thought, "pink", (), True))
        action = reply.action.capitalize() if rng.random() < paraphrase_rate else reply.action
        return grammar.write(grammar.Reply(thought, action, (), reply.is_answer))

    return generate_reply
