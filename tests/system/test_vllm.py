import json
from importlib.util import find_spec

import psutil
import pytest

from tests.recovery.watch import Watch
from tests.system.command import ECHO, Command, elision, exported, gap_to_stock_transformers, lines

pytestmark = pytest.mark.skipif(not find_spec("vllm"), reason="vLLM is not installed")

STEP_TOKENS, MAX_BATCH = 32, 4
# Prompts are longer than a step, so they are prefilled in chunks, and more turns wait than fit in a batch.
VLLM_OVERRIDES = [
    "generator.engine=vllm",
    f"generator.max_batch={MAX_BATCH}",
    f"generator.engine_args.max_num_batched_tokens={STEP_TOKENS}",
]


@pytest.fixture(scope="module")
def run_directory(tmp_path_factory):
    """A finished run that lost first vLLM's engine process, and then a generator."""
    directory = tmp_path_factory.mktemp("run")
    run, keys = Watch(directory), [*VLLM_OVERRIDES, "run.steps=9", "env.options.delay=0.3"]
    with Command("train", *ECHO, f"run.dir={directory}", *keys) as command:
        command.until(run.step)
        start_count = len(run.events("started", "generator"))
        [engine] = [
            child for child in run.process("generator").children() if "EngineCore" in child.cmdline()[0]
        ]
        engine.kill()
        command.until(lambda: len(run.events("started", "generator")) > start_count)
        engines = run.process("generator").children()
        run.process("generator").kill()
        assert not psutil.wait_procs(engines, 30)[1]  # or they would hold on to their GPUs
        command.finish()
    return directory


def assert_exact_training(directory, min_last_version):
    episodes, metrics = exported(directory), lines(directory / "metrics.jsonl")
    turns = [turn for episode in episodes for turn in episode["turns"]]
    assert min(len(turn["context_ids"]) for turn in turns) > STEP_TOKENS
    assert max(version for turn in turns for version in turn["versions"]) >= min_last_version
    assert metrics[0]["logprob_gap"] < 1e-4 < metrics[-1]["kl"]
    assert gap_to_stock_transformers(directory, episodes, 0.6) < 1e-3


def test_training_on_vllm_with_tied_embeddings_is_exact_across_pushes_and_a_lost_engine(run_directory):
    assert "EngineDeadError" in Watch(run_directory).events("lost")[0]["cause"]
    assert json.loads((run_directory / "weights/9/config.json").read_text())["tie_word_embeddings"]
    assert_exact_training(run_directory, min_last_version=6)  # what step 9 needs, at the recipe's staleness


def test_lora_training_on_vllm_is_exact(run_directory, tmp_path):
    base_model = ["cold_start=null", f"model.path={run_directory}/weights/0"]
    lora = ["model.lora.rank=8", "learner.learning_rate=5e-3", "run.steps=6"]
    elision("train", *ECHO, *VLLM_OVERRIDES, *base_model, *lora, f"run.dir={tmp_path}")
    assert not Watch(tmp_path).events("lost")
    assert_exact_training(tmp_path, min_last_version=3)
