import asyncio
import shutil
from dataclasses import replace

import pytest
from transformers import AutoTokenizer

from elision.rollout.episode import Episode
from tests.environments import MARKUP
from tests.episodes import ANSWER, Script, act
from tests.services.dashboard.runs import write_run

STEPS = 30
LINK = '<a href="elsewhere">link</a>'
"""The label of an environment. Plotly would make a link of it."""


@pytest.fixture(scope="session")
def tokenizer(model_path):
    return AutoTokenizer.from_pretrained(model_path)


@pytest.fixture(scope="session")
def batches(chat):
    """Two groups a step, of two environments. Only in the second half does the agent omit anything."""
    observations = [f"{MARKUP} é☃\r\n\0<!-- <script> $data ${{style}}", "<|end|><think></think>"]
    plain, omitting = (
        asyncio.run(Script(chat, [act(), second, ANSWER], observations).play())
        for second in (act(), act("<omit_tool_response_1>", thought=""))
    )

    def group(step, env):
        played = omitting if step > STEPS // 2 else plain
        return [
            replace(played, env=env, task_id=MARKUP, task_reward=reward, reward=reward, success=bool(reward))
            for reward in (0.0, 1.0, 1.0)
        ] + [Episode("", 0, env, MARKUP, status="failed", error=MARKUP)]

    return [[group(step, env) for env in ("plain", LINK)] for step in range(1, STEPS + 1)]


@pytest.fixture(scope="session")
def original(tmp_path_factory, tokenizer, batches):
    path = tmp_path_factory.mktemp("runs") / "original"
    return write_run(path, tokenizer, batches, "algorithm.group_size=4", segment_bytes=50_000)


@pytest.fixture
def folder(original, tmp_path):
    """A copy to change."""
    return type(original)(shutil.copytree(original.path, tmp_path / "run"))
