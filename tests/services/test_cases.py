"""Which model each case of `elision eval` plays with."""

import pytest

from elision.rollout.errors import UsageError
from elision.services.config.load import load
from elision.services.run_folder import RunFolder
from elision.services.stages.evaluation import case

ENDPOINT = ["endpoint.url=http://127.0.0.1:1/v1", "endpoint.model=m", "endpoint.tokenizer=counter"]


def trained(path, *overrides):
    with (folder := RunFolder(path)).claim(load("vault", [f"run.dir={path}", *overrides])):
        folder.weights(0).mkdir(parents=True)
    return str(folder.weights(0))


def test_a_cases_own_choice_of_model_wins(tmp_path):
    weights = trained(tmp_path)
    for shared in (["model.path=other"], ENDPOINT):
        config, model = case("vault", shared, [f"run.dir={tmp_path}"])
        assert (config.endpoint.url, model) == (None, weights)
    assert case("vault", ENDPOINT, ["model.path=mine"])[1] == "mine"
    assert case("smol", ["model.path=other", f"run.dir={tmp_path}/new"], ENDPOINT)[1] == "counter"
    with pytest.raises(UsageError, match="has no weights"):
        case("smol", [f"run.dir={tmp_path}/new"], [])


def test_a_runs_policy_is_not_evaluated_with_other_options_unasked(tmp_path):
    policy, window = "context.policy=observation_mask", "context.options.window=3"
    weights = trained(tmp_path, policy, window)
    with pytest.raises(UsageError, match=r"trained with context\.options"):
        case("vault", [f"run.dir={tmp_path}", policy], [])
    assert case("vault", [f"run.dir={tmp_path}", policy, window], [])[1] == weights
    assert case("vault", [f"run.dir={tmp_path}", "context.policy=keep"], [])[1] == weights
