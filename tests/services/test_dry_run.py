import json
import signal
import sys

import psutil
import pytest
import yaml

from elision import api
from elision.services import cluster, preflight
from elision.services.cli.main import main
from elision.services.stages.dry_run import RECIPE_MODELS
from tests.results import assert_typed


@pytest.fixture(autouse=True)
def laptop(tmp_path, monkeypatch):
    """With no GPU and no network."""

    def offline(*_, **__):
        raise ConnectionError

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(preflight, "hf_hub_download", offline)
    monkeypatch.setattr(cluster, "local_gpus", lambda: 0)
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    monkeypatch.setattr(sys, "path", list(sys.path))
    usual = signal.getsignal(signal.SIGTERM)
    yield
    signal.signal(signal.SIGTERM, usual)


def planned(capsys, words, code=0):
    assert main([*words.split(), "--dry-run", "--json"]) == code
    return json.loads(capsys.readouterr().out)


def model_folder(path, **changes):
    (path / "config.json").write_text(json.dumps(RECIPE_MODELS["Qwen/Qwen3-8B"] | changes))
    return path


def test_the_papers_recipe_fits_and_nothing_is_started_or_written(tmp_path, capsys):
    before = psutil.Process().children()
    secrets = ["endpoint.body.api_key=sesame", "ray.runtime_env.env_vars.PLAIN=sesame"]
    assert main(["train", "qwen3-8b", "--dry-run", *secrets]) == 0
    config, roles, model_calls, memory, verdict = (text := capsys.readouterr().out).split("\n\n")
    assert yaml.safe_load(config)["learner"]["ranks"] == 4
    assert "sesame" not in text
    assert "Together they reserve 8 GPU" in roles
    assert [line.split()[0] for line in model_calls.splitlines()[1:-1]] == [
        "analysis",
        "synthesis",
        "rl",
        "evaluation",
    ]
    assert "8,190,735,360 parameters" in memory
    assert "80 GiB (an A100, assumed)" in memory
    assert "cannot be fetched here" in verdict
    assert verdict.endswith("It should fit.\n")
    assert (list(tmp_path.iterdir()), psutil.Process().children()) == ([], before)


@pytest.mark.parametrize(
    ("words", "fix"),
    [
        ("learner.ranks=2", "learner.ranks=4"),
        ("learner.activation_checkpointing=false", "learner.activation_checkpointing=true"),
        ("model.dtype=float32", "model.dtype=bfloat16"),
        ("learner.pack_tokens=131072", "learner.pack_tokens=32768"),
        ("--gpu-memory 60", "rollout.max_context="),
        ("--gpu-memory 60", "model.lora.rank=16"),
        ("learner.shard_ranks=2", "learner.shard_ranks=null"),
        ("generator.gpus=0.2", "generator.gpus=1"),
        ("--gpu-memory 20", "generator.gpus=2"),
        ("--gpu-memory 40 learner.activation_checkpointing=false", "learner.activation_offload=true"),
    ],
)
def test_what_does_not_fit_comes_with_overrides_that_make_it_fit(capsys, words, fix):
    plan = planned(capsys, f"train qwen3-8b {words}", code=1)
    assert fix in " ".join(plan["problems"])
    for index, estimate in enumerate(plan["memory"]):
        for overrides in estimate["fixes"]:
            main(["train", "qwen3-8b", *words.split(), *overrides, "--dry-run", "--json"])
            assert json.loads(capsys.readouterr().out)["memory"][index]["fits"], overrides


def test_where_no_key_is_enough_none_is_named():
    assert all("a larger GPU" in problem for problem in api.dry_run("qwen3-8b", gpu_memory=2)["problems"])


def test_each_command_has_its_own_roles():
    train, sft, *others = (
        api.dry_run("qwen3-4b", {"generator.max_replicas": 6}, command=command)
        for command in ("train", "sft", "eval", "analyze", "synthesize")
    )
    assert_typed(train, api.results.Plan)
    assert {"name": "generator", "replicas": 2, "max_replicas": 6, "resources": {"GPU": 1}} in train["roles"]
    assert train["memory"][0]["parts"]["reference_model"] > sft["memory"][0]["parts"]["reference_model"] == 0
    for plan in others:
        assert ([one["role"] for one in plan["memory"]], plan["resources"]) == (["generator"], {"GPU": 2})
    endpoint = {"url": "http://127.0.0.1:1/v1", "model": "m", "tokenizer": "Qwen/Qwen3-4B"}
    assert api.dry_run("qwen3-4b", {"endpoint": endpoint}, command="eval")["resources"] == {}


def test_each_case_of_an_evaluation_is_sized(tmp_path, capsys):
    large = model_folder(tmp_path, num_hidden_layers=200)
    result = planned(capsys, f"eval qwen3-4b --case small --case large model.path={large}", code=1)
    assert {name: plan["fits"] for name, plan in result["cases"].items()} == {"small": True, "large": False}


def test_a_machine_with_too_few_gpus_is_a_problem_unless_another_is_meant(monkeypatch):
    monkeypatch.setattr(cluster, "local_gpus", lambda: 2)
    assert "needs 8 GPUs, and this machine has 2" in api.dry_run("qwen3-8b")["problems"][0]
    assert api.dry_run("qwen3-8b", gpu_memory=80)["fits"]
    plan = api.dry_run("qwen3-8b", {"ray.address": "10.0.0.1:6379", "env.memory_gb": 2})
    assert (plan["fits"], plan["resources"]) == (True, {"GPU": 8, "CPU": 3, "memory": 2e9})


def test_the_tiny_model_is_sized_only_on_a_gpu():
    assert api.dry_run("quickstart")["memory"] == []
    [estimate] = api.dry_run("quickstart", {"learner.gpus": 1})["memory"]
    assert 2 < estimate["gib"] < 3


@pytest.mark.parametrize(
    ("overrides", "problem"),
    [
        ({"rollout.max_context": 50000}, "takes 40960"),
        ({"generator.gpus": 3}, "must divide the model's 32 attention heads"),
        ({"cold_start.data": "nowhere.jsonl"}, "nowhere.jsonl"),
        ({"env.options.depht": 1}, "unknown option of textcraft"),
    ],
)
def test_what_would_stop_the_command_is_a_problem(overrides, problem):
    plan = api.dry_run("qwen3-8b", overrides)
    assert not plan["fits"]
    assert problem in plan["problems"][0]


def test_what_cannot_be_sized_is_refused(tmp_path):
    with pytest.raises(api.UsageError, match=r"(?s)cannot be fetched.*only a folder with the model's config"):
        api.dry_run("qwen3-8b", {"model.path": "someone/else"})
    with pytest.raises(api.UsageError, match="cannot tell the size"):
        api.dry_run("qwen3-8b", {"model.path": model_folder(tmp_path, model_type="unheard-of")})
    with pytest.raises(api.UsageError, match="must be in GiB"):
        api.dry_run("qwen3-8b", gpu_memory=80e9)
    with pytest.raises(SystemExit):
        main(["train", "qwen3-8b", "--gpu-memory", "40"])


@pytest.mark.parametrize(("recipe", "gpu_gib"), [("qwen3-4b-one-gpu", 79.1), ("qwen3-4b-one-gpu-40gb", 39.3)])
@pytest.mark.parametrize("engine", ["vllm", "torch"])
def test_the_one_gpu_recipes_fit_one_gpu(recipe, gpu_gib, engine):
    plan = api.dry_run(recipe, {"generator.engine": engine}, gpu_memory=gpu_gib)
    assert (plan["problems"], plan["resources"]) == ([], {"GPU": 1})
    assert sum(estimate["available_gib"] for estimate in plan["memory"]) == pytest.approx(gpu_gib, abs=0.02)


def test_a_model_that_the_loader_rejects_is_a_problem(tmp_path):
    rope = {"rope_type": "dynamic", "factor": 4.0}
    model = model_folder(tmp_path, rope_parameters=rope, max_position_embeddings=8192)
    for recipe in ("qwen3-8b", "quickstart"):
        [problem] = api.dry_run(recipe, {"model.path": model, "rollout.max_context": 16384})["problems"]
        assert "rope_type=dynamic" in problem


def test_model_calls_are_estimated_for_the_stages_of_the_command():
    overrides = {"env.max_turns": 10, "run.steps": 5, "eval": {"episodes": 7, "every": 2}}
    train, sft, evaluate, analyze = (
        api.dry_run("qwen3-4b", overrides, command=command)["model_calls"]
        for command in ("train", "sft", "eval", "analyze")
    )
    assert (train["rl"], train["evaluation"]) == (5 * 64 * 10, 4 * 7 * 10)
    assert sft == {"analysis": analyze["analysis"], "synthesis": train["synthesis"], "evaluation": 70}
    assert evaluate == {"evaluation": 70}
    assert api.dry_run("quickstart")["model_calls"].keys() == {"rl", "evaluation"}
