from brevity import Brevity
from countdown import Countdown
from ends import Ends

from elision import api

overrides = {
    "run.dir": "runs/from-python",
    "run.steps": 3,
    "env.name": Countdown,
    "context.policy": Ends,
    "context.options": {"newest": 1},
    "algorithm.omission_reward": Brevity,
    "algorithm.groups_per_step": 2,
    "cold_start.steps": 150,
    "eval.episodes": 4,
}
summary = api.train("quickstart", overrides)
print("Tokens in an episode:", summary["stages"]["rl"]["tokens"]["transcript"])
api.export("runs/from-python", out="runs/from-python.jsonl")
