import json
import os
import signal
from collections import Counter

from tests.system.command import ECHO, Command, elision, exported, gap_to_stock_transformers, lines


def test_after_ctrl_c_and_after_a_kill_the_same_command_finishes_the_run(model, tmp_path):
    arguments = [
        "train",
        *ECHO,
        f"run.dir={tmp_path}",
        f"model.path={model}",
        "cold_start=null",
        "env.options.delay=0.3",
        "algorithm.omission_reward=paper",
        "algorithm.sampling=dual",
        "run.steps=12",
        "run.checkpoint_every=4",
    ]
    metrics = tmp_path / "metrics.jsonl"
    with Command(*arguments) as command:
        command.until(lambda: len(lines(metrics)) >= 2)
        command.processes()
        os.killpg(command.process.pid, signal.SIGINT)  # as a terminal does
        command.finish(130)
    assert "Traceback" not in command.stderr
    with Command(*arguments) as command:
        command.until(lambda: len(lines(metrics)) >= 6)
        command.processes()
        command.process.kill()
        command.finish(-signal.SIGKILL)
    before = lines(metrics)
    summary = json.loads(elision(*arguments, "--json").stdout)

    after, episodes = lines(metrics), exported(tmp_path)
    assert [step["step"] for step in after] == list(range(1, 13))
    assert after[:4] == before[:4]
    assert after[4]["version"] > before[-1]["version"]
    for old, new in zip(before[4:6], after[4:6], strict=True):  # the same batches, on the same weights
        assert (new["sampled_tokens"], new["grad_norm"]) == (old["sampled_tokens"], old["grad_norm"])
    trained = [episode for episode in episodes if episode["trained_at_step"]]
    assert Counter(episode["task_id"] for episode in trained) == {f"train-{n}": 8 for n in range(12)}
    assert any(episode["omission_reward"] for episode in trained)
    assert gap_to_stock_transformers(tmp_path, trained, 0.6) < 1e-3
    assert summary["stages"]["rl"]["step"] == 12
