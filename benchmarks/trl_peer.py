"""Trains with TRL's GRPOTrainer as the run in a folder was configured, and prints each step's time and work.

The episodes come from a `rollout_func` that works as TRL's own tool loop does: all episodes take a turn in
one batch, and then their environments step side by side. Tasks and prompts are made by Elision's code, so
that they are the same to the token. If the run used vLLM, so does TRL, in its colocate mode:
the server mode's weight transfer and AsyncGRPOTrainer both need CUDA.
"""

import asyncio
import inspect
import json
import pkgutil
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import yaml
from datasets import Dataset
from transformers import AutoTokenizer, TrainerCallback
from trl import GRPOConfig, GRPOTrainer
from trl.generation import vllm_generation

from elision.rollout import grammar
from elision.rollout.chat import Chat, Template
from elision.rollout.context.history import History
from elision.rollout.envs import Step
from elision.rollout.episode import tokens


class Player:
    def __init__(self, chat, env, task_id, max_context):
        self.chat, self.env, self.step = chat, env, Step("")
        system = chat.system(grammar.INSTRUCTIONS, env.instructions)
        self.history = History(chat, system, env.reset(task_id), max_context)
        self.prompt = self.ids = self.history.prompt().ids.tolist()
        self.mask, self.logprobs = [], []

    def context(self):
        ids = self.history.prompt().ids.tolist()
        self.mask += [0] * (len(ids) - len(self.ids))
        self.logprobs += [0.0] * (len(ids) - len(self.ids))
        self.ids = ids
        return ids

    async def act(self, sampled, logprobs):
        self.logprobs += logprobs
        self.ids, self.mask = self.ids + sampled, self.mask + [1] * len(sampled)
        message = self.chat.assistant(tokens(sampled))
        if not (reply := grammar.parse(message.text)):
            step = Step(grammar.UNPARSED)
        elif reply.is_answer:
            step = Step("", done=True)
        elif inspect.isawaitable(step := self.env.step(reply.action)):
            step = await step
        self.step = step
        self.history.append(message, step.observation)


class Rollouts(TrainerCallback):
    def __init__(self, config, tokenizer):
        self.config, self.chat, self.steps = config, Chat(Template.of(tokenizer)), []

    def play(self, task_ids, trainer):
        env, max_context = self.config["env"], self.config["rollout"]["max_context"]
        kind = pkgutil.resolve_name(env["name"])
        playing = players = [
            Player(self.chat, kind(**env["options"]), task, max_context) for task in task_ids
        ]

        async def act(turns, logprobs):
            await asyncio.gather(*map(Player.act, playing, turns, logprobs or [[]] * len(turns)))

        for _ in range(env["max_turns"]):
            asyncio.run(act(*trainer._generate_single_turn([p.context() for p in playing], None, 1)[:2]))
            if not (playing := [player for player in playing if not player.step.done]):
                break
        self.steps.append(
            {
                "sampled_tokens": sum(sum(player.mask) for player in players),
                "turns": sum(player.history.turns for player in players) / len(players),
                "pass_at_1": sum(player.step.succeeded for player in players) / len(players),
            }
        )
        return {
            "prompt_ids": [player.prompt for player in players],
            "completion_ids": [player.ids[len(player.prompt) :] for player in players],
            "logprobs": [player.logprobs for player in players] if trainer.use_vllm else None,
            "env_mask": [player.mask for player in players],
            "earned": [player.step.reward for player in players],
        }

    def on_step_end(self, *args, **kwargs):
        self.steps[-1]["time"] = time.time()


def earned(earned, **_):
    return earned


def main(run, task_ids, settings):
    config = yaml.safe_load((run / "config.yaml").read_text())
    algorithm, model = config["algorithm"], config["model"]["path"]
    tokenizer = AutoTokenizer.from_pretrained(model)
    tokenizer.pad_token = tokenizer.eos_token
    rollouts = Rollouts(config, tokenizer)
    episodes = algorithm["group_size"] * algorithm["groups_per_step"]
    if config["generator"]["engine"] == "vllm":
        settings = {"use_vllm": True, "vllm_max_model_length": config["rollout"]["max_context"]} | settings
        # TRL passes no dtype, and vLLM would choose bfloat16 even on a CPU that emulates it.
        vllm_generation.LLM = partial(vllm_generation.LLM, dtype=config["model"]["dtype"])
    with tempfile.TemporaryDirectory() as folder:
        arguments = GRPOConfig(
            folder,
            max_steps=len(task_ids) // algorithm["groups_per_step"],
            num_generations=algorithm["group_size"],
            gradient_accumulation_steps=episodes // settings["per_device_train_batch_size"],
            max_completion_length=config["rollout"]["max_turn_tokens"],
            temperature=config["generator"]["temperature"],
            beta=algorithm["beta"],
            learning_rate=config["learner"]["learning_rate"],
            lr_scheduler_type="constant",
            shuffle_dataset=False,
            use_cpu=True,
            bf16=config["model"]["dtype"] == "bfloat16",  # autocast, with float32 master weights like ours
            save_strategy="no",
            logging_strategy="no",
            report_to=[],
            **settings,
        )
        GRPOTrainer(
            model,
            earned,
            arguments,
            Dataset.from_dict({"prompt": task_ids}),
            processing_class=tokenizer,
            callbacks=[rollouts],
            rollout_func=rollouts.play,
        ).train()
    print("\n" + json.dumps(rollouts.steps))


if __name__ == "__main__":
    main(Path(sys.argv[1]), *map(json.loads, sys.argv[2:]))
