"""The gateway with a model of ours: served after training, and trained by an external agent."""

import json
import subprocess
import sys

import anthropic
import openai
import pytest

from tests.environments import Echo
from tests.provider import free_port
from tests.system.command import ECHO, Command, exported, gap_to_stock_transformers, lines
from tests.system.gateway import call, serving


def test_a_served_policy_sees_the_contexts_that_training_gave_it(run):
    with serving(*ECHO, f"run.dir={run.path}", "env.options={delay: 0.3, nan_task: train-5}") as gateway:
        client = openai.OpenAI(base_url=f"{gateway.url}/v1", api_key="a")
        episode = max(
            run.episodes,
            key=lambda e: (e["task_reward"], sum(len(t["omitted"]) for t in e["turns"])),
        )
        messages, saved = [{"role": "user", "content": Echo().reset(episode["task_id"])}], []
        for turn in episode["turns"]:
            raw = client.chat.completions.with_raw_response.create(model="m", messages=messages, max_tokens=1)
            assert raw.parse().usage.prompt_tokens == len(turn["context_ids"])
            saved.append(int(raw.headers["x-elision-input-tokens"]) - len(turn["context_ids"]))
            messages += [
                {"role": "assistant", "content": turn["text"]},
                {"role": "user", "content": turn["observation"]},
            ]
        assert saved[0] == 0 < saved[-1]

        asked = {"model": "m", "max_tokens": 16, "messages": messages[:1], "extra_body": {"temperature": 0}}
        schema = {"type": "object", "properties": {"word": {"type": "string"}}}
        with anthropic.Anthropic(base_url=gateway.url, api_key="a").messages.stream(
            **asked, tools=[{"name": "say", "input_schema": schema}]
        ) as events:
            word = events.get_final_message().content[-1].input["word"]
        with client.responses.stream(model="m", input=messages[:1], temperature=0) as events:
            assert events.get_final_response().output_text.endswith(f"<tool_call>{word}</tool_call>")
        with pytest.raises(openai.BadRequestError, match="maximum context length"):
            client.chat.completions.create(model="m", messages=[{"role": "user", "content": "x y " * 2000}])
        with pytest.raises(openai.BadRequestError, match="only text"):
            client.responses.create(model="m", input=[{"role": "user", "content": [{"type": "input_image"}]}])


def test_an_agent_on_the_openai_client_alone_is_trained_through_the_gateway(tmp_path):
    url = f"http://127.0.0.1:{(port := free_port())}"
    settings = f"run.dir={tmp_path}", f"gateway.port={port}", "run.keep_weights=all", "rollout.workers=2"
    with Command("train", "examples/agent.yaml", *settings, "--json") as command:
        command.until(lambda: "Agents can ask" in command.log())
        episode = json.loads(call(f"{url}/episodes", b"")[2])
        assert (episode["task"], episode["training"]) == ("Which door is the way out?", False)
        assert [call(episode["reward_url"], {"reward": r})[0] for r in (2, "1", 1, 1)] == [400, 400, 200, 410]
        with subprocess.Popen([sys.executable, "examples/agent.py", url]) as agent:
            try:
                command.finish()
                assert agent.wait(30) == 0
            finally:
                agent.kill()
    stages, episodes = json.loads(command.stdout)["stages"], exported(tmp_path)
    assert stages["rl"]["pass_at_1"] > stages["sft"]["pass_at_1"] + 0.05
    assert lines(tmp_path / "metrics.jsonl")[0]["logprob_gap"] < 1e-4
    assert gap_to_stock_transformers(tmp_path, episodes[::4], 1.0) < 1e-3
    for first, second, *_ in (episode["turns"] for episode in episodes if episode["turns"][1:]):
        path = first["context_ids"] + first["sampled_ids"]
        assert second["context_ids"][: len(path)] == path
