"""The logic behind a run's start, without Ray: GPU counts, memory, sharding, revisions and timeouts."""

import asyncio
from types import SimpleNamespace

import pytest

from elision.rollout.episode import Episode, Turn, tokens
from elision.rollout.errors import RunError, UsageError
from elision.rollout.model_shape import Shape
from elision.services import cluster, model_files, roles
from elision.services.config.load import load
from elision.services.run_folder import RunFolder
from elision.services.sharding import choose_shard_ranks
from elision.services.stages import evaluation
from elision.services.stages.dry_run import RECIPE_MODELS
from elision.services.stages.gpu_memory import check_memory
from elision.services.startup_checks import StartupChecks, summarize_episodes


@pytest.mark.parametrize(
    ("overrides", "gpu_count"),
    [
        ("learner.gpus=0.7 generator.gpus=0.3", 1),
        ("learner.gpus=0.7 generator.gpus=0.1 generator.replicas=3", 1),
        ("learner.gpus=0.6 generator.gpus=0.6 generator.replicas=2", 3),
        ("learner.gpus=0.6 learner.ranks=2 generator.gpus=0.4 generator.replicas=2", 2),
        ("learner.gpus=0.5 generator.gpus=2", 3),
    ],
)
def test_fractions_are_counted_in_whole_gpus(overrides, gpu_count):
    assert cluster.demand(load("quickstart", overrides.split()), learner=True)["GPU"] == gpu_count


def test_the_memory_check_compares_each_role_with_its_fraction_of_its_own_gpu():
    config, shape = load("qwen3-4b-one-gpu"), Shape.of(RECIPE_MODELS["Qwen/Qwen3-4B"], "Qwen3-4B")
    assert "has 40" in check_memory(config, shape, {"learner rank": 80, "generator": 80}, reinforce=True)
    with pytest.raises(UsageError, match=r"^a learner rank needs .* has 20: set .*learner.gpus=1") as raised:
        check_memory(config, shape, {"learner rank": 40, "generator": 80}, reinforce=True)
    assert "generator" not in str(raised.value)


@pytest.mark.parametrize(
    ("node_ids", "configured", "min_fitting", "expected"),
    [
        ("aaaa", None, 1, None),
        ("aabbccdd", None, 1, 2),
        ("aabbccdd", None, 3, 4),
        ("aabbccdd", None, 5, None),
        ("aaab", None, 1, None),
        ("abab", None, 1, None),
        ("aaaaaaaa", 4, 1, 4),
        ("aaaaaa", 4, 1, None),
        ("aaaaaaaaa", 2, 1, 3),
    ],
)
def test_a_replica_spans_the_fewest_nodes_that_hold_it(node_ids, configured, min_fitting, expected):
    assert choose_shard_ranks(node_ids, configured, lambda count: count >= min_fitting) == expected


def test_a_parse_rate_of_zero_is_a_warning_only_after_the_cold_start():
    turn = Turn(-1, 0, tokens([1]), tokens([2]), [0.0], tokens([0]), text="hello", parsed=False)
    episodes = [Episode("0", 0, "env", "task", [turn], "truncated")]
    assert summarize_episodes(episodes, cold_start_pending=True)[0] == "ok"
    verdict, message = summarize_episodes(episodes, cold_start_pending=False)
    assert (verdict, message[:6], message[-7:]) == ("warning", "0 of 1", "'hello'")


def test_a_revision_applies_to_its_own_model_only(monkeypatch):
    monkeypatch.setattr(model_files, "snapshot_download", lambda name, revision, **_: f"/{name}@{revision}")
    options = load("smol", ["model.revision=v1", "model.path=a/b"]).model
    assert model_files.resolve_model("a/b", options) == "/a/b@v1"
    assert model_files.resolve_model("runs/a/weights/0", options) == "runs/a/weights/0"


def test_another_model_does_not_inherit_a_revision(tmp_path):
    (recipe := tmp_path / "pinned.yaml").write_text("extends: smol\nmodel: {revision: v1}\n")
    assert load(str(recipe)).model.revision == "v1"
    assert load(str(recipe), ["model.path=a/b"]).model.revision is None
    assert evaluation.case("smol", ["model.revision=v1"], ["model.path=a/b"])[0].model.revision is None
    assert evaluation.case("smol", ["model.revision=v1"], ["model.revision=v2"])[0].model.revision == "v2"


@pytest.mark.parametrize(
    ("compiles", "started", "open_calls", "expected"),
    [(True, True, 1, 60), (True, True, 0, 10), (False, True, 1, 10), (False, False, 0, 60)],
)
def test_a_call_that_may_compile_has_the_start_up_heartbeat_timeout(compiles, started, open_calls, expected):
    role = SimpleNamespace(
        _compiles=compiles, started=started, open_calls=open_calls, _limits=load("smol").run
    )
    assert roles.Role._get_heartbeat_timeout(role) == expected


def test_compile_caches_of_a_cluster_run_are_in_its_run_directory(tmp_path):
    config = load("smol", [f"run.dir={tmp_path}", "ray.address=auto"])
    assert roles._get_cache_variables(config) == {}
    with RunFolder(tmp_path).claim(config):
        variables = roles._get_cache_variables(config)
    assert variables["TORCHINDUCTOR_CACHE_DIR"] == f"{tmp_path}/compile_cache/inductor"


async def test_an_error_from_outside_is_the_failure_of_the_running_check():
    checks, error = StartupChecks(load("smol"), True), RunError("a generator failed its probe")
    with pytest.raises(RunError):
        checks.record_failure(error)
    hanging_learner = SimpleNamespace(call=lambda method: asyncio.Future())
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(checks.run(None, hanging_learner, "model", None), 0.05)
    checks.record_failure(error)
    verdicts = [(result.check, result.verdict) for result in checks.results]
    assert verdicts == [("memory", "skipped"), ("collective", "failed")]
    assert not checks.passed
