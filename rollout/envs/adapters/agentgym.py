"""A running AgentGym server, of any of the paper's five kinds."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from elision.rollout.envs.data import shared, task_numbers
from elision.rollout.envs.environment import Crash, Environment, Split, Step
from elision.rollout.envs.http import Server
from elision.rollout.envs.prompts import INSTRUCTIONS
from elision.rollout.envs.splits import fingerprint, split_of
from elision.rollout.errors import UsageError, unknown

_KINDS = {
    "textcraft": (20, 544),
    "babyai": (10, 2000),
    "sciworld": (10, 4639),
    "webshop": (12, 6910),
    "searchqa": (8, 221_328),
}
"""Each kind's turns in the paper, and how many task numbers it is given by default."""
_GREETINGS = {"TextCraft": "textcraft", "BabyAI": "babyai", "ScienceWorld": "sciworld"}
_SEARCHQA_TESTS = 51_713
_idle_shops: defaultdict[str, list[int]] = defaultdict(list)
"""By URL. WebShop's server builds a whole shop for each id and never frees one, so ids are used again."""


@shared
def _kind_at(url: str, token: str) -> str:
    server = Server(url, token)
    greeting = str(server.introduction("/", "AgentGym"))
    for word, kind in _GREETINGS.items():
        if word in greeting:
            return kind
    schemas = server.introduction("/openapi.json", "AgentGym").get("components", {}).get("schemas", {})
    if fields := schemas.get("ResetQuery", {}).get("properties"):
        return "webshop" if "session_id" in fields else "searchqa"
    raise UsageError(f"cannot tell what {url} serves: set env.options.kind to one of {', '.join(_KINDS)}")


class AgentGym(Environment):
    """Its steps are not numbered, so none is ever sent again: a failed episode starts anew."""

    replays = False

    def __init__(
        self,
        name: str,
        /,
        kind: str = "",
        train_ids: Any = None,
        test_ids: Any = None,
        instructions: str = "",
        capacity: int | None = None,
        token: str = "",
    ) -> None:
        self._server = Server(name.partition("+")[2], token)
        self._kind = kind or _kind_at(self._server.url, token)
        if self._kind not in _KINDS:
            raise unknown("env.options.kind", str(kind), _KINDS)
        self.max_turns = _KINDS[self._kind][0]
        self.instructions = instructions or INSTRUCTIONS[self._kind.replace("searchqa", "deepsearch")]
        self.capacity = capacity or (4 if self._kind == "sciworld" else None)  # it starts a JVM for each
        self._ids = {"train": train_ids, "test": test_ids}
        self._key = "env_idx" if self._kind in ("webshop", "searchqa") else "id"
        self._id: int | None = None
        self._sound = True

    def tasks(self, split: Split) -> Sequence[str]:
        train, test = (task_numbers(f"{s}_ids", ids) if ids else None for s, ids in self._ids.items())
        if not test:
            test = self._numbers("test", without=train or [])
        if split == "test":
            return list(map(str, test))
        tested = set(test)
        return [str(number) for number in train or self._numbers("train", test) if number not in tested]

    def _numbers(self, split: Split, without: list[int]) -> list[int]:
        def split_at(number: int) -> Split:
            if self._kind == "searchqa":
                return "test" if number < _SEARCHQA_TESTS else "train"
            return split_of(str(number))

        numbers = {number for number in range(_KINDS[self._kind][1]) if split_at(number) == split}
        return sorted(numbers.difference(without), key=lambda number: fingerprint(f"order {number}"))

    def reset(self, task_id: str) -> Any:
        number = int(task_id)
        try:
            self._id = _idle_shops[self._server.url].pop()
        except IndexError:
            created = self._post("/create", {"id": number} if self._kind == "searchqa" else {})
            self._id = created["id"] if isinstance(created, dict) else created
        field = {"webshop": "session_id", "searchqa": "id"}.get(self._kind, "data_idx")
        reply = self._post("/reset", {self._key: self._id, field: number})
        match self._kind:
            case "webshop":
                return reply[0]
            case "searchqa":
                return reply[max(reply.find("Question:"), 0) :]  # what precedes it asks for other tags
            case "sciworld":
                return f"{reply['task_description']}\n{reply['observation']}"
        return reply["observation"]

    def step(self, action: str) -> Step:
        return self._act(f"<search>{_inert(action)}</search>" if self._kind == "searchqa" else action)

    def answer(self, text: str) -> Step | None:
        return self._act(f"<answer>{_inert(text)}</answer>") if self._kind == "searchqa" else None

    def close(self) -> None:
        held, self._id = self._id, None
        if held is not None and self._kind != "webshop":
            self._post("/close", {self._key: held})
        elif held is not None and self._sound:
            _idle_shops[self._server.url].append(held)

    def _act(self, action: str) -> Step:
        reply = self._post("/step", {self._key: self._id, "action": action})
        observation = reply["state" if self._kind == "webshop" else "observation"]
        reward = max(reply["score"], 0) / 100 if self._kind == "sciworld" else reply["reward"]
        # BabyAI's reward shrinks with each step, so a finished mission is below 1.
        success = reply["done"] and reward > 0 if self._kind == "babyai" else None
        return Step(observation, reward, reply["done"], success)

    def _post(self, path: str, body: Any) -> Any:
        self._sound = False
        reply = self._server.call(path, body)
        if isinstance(reply, dict) and "error" in reply:
            raise Crash(f"{self._server.url}{path}: {reply['error']}")
        self._sound = True
        return reply


def _inert(text: str) -> str:
    return text.replace("<", " ")
