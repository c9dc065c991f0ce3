"""One LoRA run on two ranks: a cold start that loses a rank, RL, and a second command that resumes RL."""

import os
import signal

import torch
from safetensors.torch import load_file

from tests.system.command import ECHO, Command, elision, exported, gap_to_stock_transformers, lines


def list_changed_weights(before_directory, after_directory):
    before, after = (load_file(path / "model.safetensors") for path in (before_directory, after_directory))
    assert before.keys() == after.keys()
    return {name.split(".")[-2] for name in before if not torch.equal(before[name], after[name])}


def test_stock_transformers_reproduces_a_resumed_lora_run(run, tmp_path):
    base_model = run.path / "weights/0"
    arguments = [
        "train",
        *ECHO,
        f"run.dir={tmp_path}",
        f"model.path={base_model}",
        "model.lora={rank: 4, target_modules: [q_proj, v_proj, down_proj]}",
        "learner.ranks=2",
        "learner.learning_rate=3e-3",
        "cold_start.steps=40",
        "cold_start.episodes=40",
        "cold_start.learning_rate=1e-3",
        "run.checkpoint_every=2",
        "algorithm.max_staleness=1",  # so that step 6 has tokens of weights trained after the resume
    ]
    with Command(*arguments, "run.steps=3") as command:
        command.until(lambda: any(tmp_path.glob("cold_start_checkpoints/[0-9]*")))
        [rank_pid] = [e["pid"] for e in lines(tmp_path / "events.jsonl") if e["role"] == "learner rank 1"]
        os.kill(rank_pid, signal.SIGKILL)
        command.finish()
    assert "The cold start resumes from step" in command.stderr
    assert command.stderr.count("Start-up check parity: ok") == 1
    assert not (tmp_path / "cold_start_checkpoints").exists()
    assert "cannot resume" in elision(*arguments, "model.lora=null", code=2).stderr
    assert "Resuming from step 3" in elision(*arguments, "run.steps=6").stderr

    metrics, episodes = lines(tmp_path / "metrics.jsonl"), exported(tmp_path)
    assert [step["step"] for step in metrics] == [1, 2, 3, 4, 5, 6]
    # The reference is weights/0, and the second command restores the adapter.
    assert metrics[0]["kl"] < 1e-7 < metrics[3]["kl"]
    assert all(0 < step["export_seconds"] < step["step_seconds"] for step in metrics)
    versions = [base_model, tmp_path / "weights/0", tmp_path / f"weights/{metrics[-1]['version']}"]
    assert list_changed_weights(*versions[:2]) == {"q_proj", "v_proj", "down_proj"}
    assert list_changed_weights(*versions[1:]) == {"q_proj", "v_proj", "down_proj"}
    assert gap_to_stock_transformers(tmp_path, episodes, 0.6) < 1e-3
    turns = [turn for episode in episodes for turn in episode["turns"]]
    assert max(max(turn["versions"]) for turn in turns) > 3
    as_version_0 = [turn | {"versions": [0] * len(turn["versions"])} for turn in turns]
    assert gap_to_stock_transformers(tmp_path, [{"turns": as_version_0}], 0.6) > 1e-2
