"""A generator that costs nothing, and gives turns of a real agent's size."""

from pathlib import Path

from transformers import AutoTokenizer

from benchmarks.prose import prose
from elision.rollout import grammar
from elision.rollout.chat import Chat, Template
from elision.rollout.generators.generator import Generator
from elision.services.generator_role import GeneratorRole


class FreeEngine:
    """Half of its turns have no thought, and half of those omit an observation."""

    def __init__(self, chat):
        self.omission = [chat.reply(grammar.write(grammar.Reply("", prose(n, 8), (n,)))) for n in range(1, 9)]
        self.turns = [
            chat.reply(grammar.write(grammar.Reply(prose(n, 100 * (n % 3 > 0)), prose(n, 8))))
            for n in range(24)
        ] + self.omission

    async def sample(self, prompt, sampling, draft):
        draft.ids += self.turns[sampling.seed % len(self.turns)].tolist()
        draft.logprobs += [-1.0] * len(draft.ids)

    def check(self):
        pass


class FreeGenerator(GeneratorRole):
    async def start(self, model):
        template = Template.of(AutoTokenizer.from_pretrained(model))
        self._generator = Generator(FreeEngine(Chat(template)), Path(model))
        return template

    async def become(self, version):
        self._generator.version = version
