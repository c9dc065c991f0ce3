from pathlib import Path

import pytest

from elision.rollout.errors import UsageError
from elision.rollout.ledger import Prices
from elision.services.config import manual
from elision.services.config.checks import prices
from elision.services.config.load import RECIPES, load

RECIPE = "extends: quickstart\nrun:\n  steps: 7\nalgorithm:\n  mu: 0.1\n"


@pytest.mark.parametrize("recipe", RECIPES)
def test_built_in_recipes_load(recipe):
    assert Path(load(recipe).run.dir) == Path.cwd() / "runs" / recipe


def test_the_qwen3_recipes_have_the_papers_settings():
    for recipe, gpus in [("qwen3-4b", 4), ("qwen3-8b", 8)]:
        config = load(recipe)
        algorithm = config.algorithm
        assert config.learner.ranks + config.generator.replicas == gpus
        assert (algorithm.omission_reward, algorithm.sampling, algorithm.advantage) == (
            "paper",
            "dual",
            "grpo",
        )
        assert (algorithm.mu, algorithm.beta, config.learner.learning_rate) == (0.2, 0.001, 5e-7)


def test_overrides_win_and_another_environment_starts_without_options():
    table = "algorithm.prices={cached: 0.5, uncached: 1, generated: 4}"
    config = load("quickstart", ["env.name=textcraft", "cold_start=null", "model.path=a/b", table])
    assert (config.env.options, config.cold_start, config.model.tiny) == ({}, None, None)
    assert prices(config.algorithm.prices) == Prices(0.5, 1, 4)
    assert load("quickstart", ["env.options.test_tasks=5"]).env.options["levels"] == ["UnlockPickup"]


@pytest.mark.parametrize(
    "data",
    [RECIPE.encode("utf-8-sig"), RECIPE.encode("utf-16"), RECIPE.replace("\n", "\r\n\r\n").encode()],
    ids=["bom", "utf-16", "crlf"],
)
def test_a_recipe_reads_the_same_however_it_was_saved(tmp_path, data):
    (tmp_path / "mine.yaml").write_text(RECIPE)
    (tmp_path / "mine.YML").write_bytes(data)
    clean = load(str(tmp_path / "mine.yaml"))
    assert load(str(tmp_path / "mine.YML")) == clean
    assert (clean.run.steps, clean.algorithm.mu, clean.model.tiny.layers) == (7, 0.1, 3)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("algorithm.muu=0", "unknown key 'algorithm.muu': did you mean 'algorithm.mu'?"),
        ("algoritm.group_size=4", "did you mean 'algorithm.group_size'?"),
        ("mu=0", "did you mean 'algorithm.mu'?"),
        ("cold_start.step=1", "did you mean 'cold_start.steps'?"),
        ("algorithm.mu=1.5", "algorithm.mu must be at least 0 and at most 1, not 1.5"),
        ("algorithm.mu=.nan", "algorithm.mu must be"),
        ("algorithm.group_size=1", "must be at least 2"),
        ("generator.temperature=0", "generator.temperature must be at least 0.01"),
        ("generator.top_p=0.9", "generator.top_p is not supported"),
        ("generator.top_k=20", "generator.top_k is not supported"),
        ("context.policy=omitt", "did you mean 'omit'?"),
        ("algorithm.prices=flatt", "did you mean 'flat'?"),
        ("eval.prices={cached: 1}", "a table of cached, uncached, generated"),
        ("run.steps=many", "run.steps: Value 'many'"),
        ("run.steps=null", "run.steps"),
        ("run.steps=[", "cannot read the value of run.steps"),
        ("generator.gpus=1.5", "generator.gpus must be a whole number, or a fraction"),
        ("env.gpus=0.00001", "env.gpus must be a whole number, or a fraction"),
        ("learner={ranks: 2, gpus: 0.5}", "two of the 2 ranks on one GPU"),
        ("learner={ranks: 4, shard_ranks: 3}", "learner.shard_ranks must divide learner.ranks"),
        ("model.lora.target_modules=[]", "must be a string or a non-empty list of strings"),
        ("model.lora.target_modules=[q_proj, 1]", "must be a string or a non-empty list of strings"),
        ("model.lora.target_modules=(q_proj", "is not a regular expression"),
        ("model.revision=main", "model.revision requires a model.path"),
        ("generator.engine_args.enforce_eager=true", "this recipe uses the torch engine"),
        ("generator={engine: vllm, engine_args: {dtype: half}}", "model.dtype"),
        ("run.keep_weights=0", "at least 1 or 'all'"),
        ("generator={replicas: 3, max_replicas: 2}", "generator.max_replicas must be at least the 3"),
        ("learner.resources.GPU=1", "learner.resources is for custom resources"),
        ("env.resources.spot=1.5", "env.resources.spot must be a fraction or a whole number"),
        ("generator={gpus: 2, engine: torch}", "the torch engine runs on one GPU"),
        ("run=3", "run is a section"),
        ("env=3", "env is a section"),
        ("env.options=3", "env.options"),
        ("run.steps", "write key=value"),
        ("cold_start=null", "set model.path too"),
        ("model.tiny.width=50", "multiple of 32"),
    ],
)
def test_a_bad_override_names_its_cause(override, message):
    with pytest.raises(UsageError) as error:
        load("quickstart", [override])
    assert message in str(error.value)
    assert "\n" not in str(error.value)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("run:\n\tsteps: 1", "line 2"),
        ("run: {steps: 1}\nrun: {seed: 2}", "duplicate key"),
        ("- run", "must be a mapping"),
        ("run.steps: 3", "nested sections"),
        ("extends: quikstart", "did you mean 'quickstart'?"),
        ("", "set model.path"),
        ("a: " + "[" * 5000, "nested more than 32 deep"),
        ("#" * 2**21, "larger than"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_recipe_names_its_cause(tmp_path, text, message):
    (tmp_path / "bad.yaml").write_text(text)
    with pytest.raises(UsageError, match=message):
        load(str(tmp_path / "bad.yaml"))


def test_the_manual_lists_every_key_as_the_code_has_it():
    page = Path("docs/configuration.md").read_text()
    assert page == manual.updated(page), "run `make docs`"
    assert "| `algorithm.mu` | `0.2` | The omission reward's share" in page


@pytest.mark.parametrize("size", ["4b", "8b"])
@pytest.mark.parametrize("env", ["babyai", "textcraft", "sciworld", "webshop", "deepsearch"])
def test_a_qwen3_recipe_has_every_stage(size, env):
    config = load(f"qwen3-{size}-{env}")
    assert (config.env.name, config.model.path) == (env, f"Qwen/Qwen3-{size.upper()}")
    assert (config.analysis.tasks, config.cold_start.data, config.algorithm.sampling) == (
        400,
        "synthesized",
        "dual",
    )


def test_another_context_policy_clears_the_recipes_options_for_the_last(tmp_path):
    (recipe := tmp_path / "a.yaml").write_text(
        "extends: vault\ncontext: {policy: deepminer, options: {slide: 1}}"
    )
    overrides = ["context.options.window=2", "context.policy=observation_mask"]
    assert load(str(recipe), overrides).context.options == {"window": 2}
