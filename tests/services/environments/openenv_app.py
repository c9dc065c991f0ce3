"""An environment on the real OpenEnv server, which allows one session at a time by default."""

import socket
import sys

import uvicorn
from openenv.core.env_server import Action, Environment, Observation, State, create_app


class Say(Action):
    word: str


class Add(Action):
    number: int


class Sign(Observation):
    text: str


class Signs(Environment):
    state = State()

    def reset(self, seed=None, **_):
        self.number = seed
        return Sign(text=f"Say {seed}", metadata={"secret": "for the trainer"})

    def step(self, action, **_):
        said = getattr(action, "word", None) or str(getattr(action, "number", ""))
        if said == "raise":
            raise RuntimeError("no such sign")
        right = said == str(self.number)
        self.number += right
        return Sign(text=f"Say {self.number}", reward=0.5 if right else None, done=said == "stop")


if __name__ == "__main__":
    listener = socket.create_server(("127.0.0.1", 0))
    print(listener.getsockname()[1], flush=True)
    app = create_app(Signs, {"Say": Say, "Add": Add}[sys.argv[1]], Sign)
    uvicorn.Server(uvicorn.Config(app, log_level="critical")).run([listener])
