"""`elision check`, on real actors."""

import json

from safetensors.torch import load_file, save_file

from elision import api
from tests.models import save_random_model
from tests.results import assert_typed
from tests.system.command import ECHO, elision


def list_modification_times(directory):
    return {path: path.stat().st_mtime_ns for path in (directory, *directory.rglob("*"))}


def test_a_trained_run_passes_and_is_unchanged(run):
    before = list_modification_times(run.path)
    result = json.loads(
        elision("check", *run.arguments, "generator.replicas=1", "run.steps=100", "--json").stdout
    )
    assert_typed(result, api.results.StartupChecks)
    assert {check["check"]: check["verdict"] for check in result["checks"]} == {
        "memory": "skipped",
        **dict.fromkeys(("collective", "weights", "parity", "weight_update"), "ok"),
        "episodes": "warning",  # the run has a training task that always fails
    }
    assert "of which 1 failed" in result["checks"][-1]["message"]
    assert ". 0 of" not in result["checks"][-1]["message"]
    assert list_modification_times(run.path) == before


def test_renamed_weights_stop_train_before_the_analysis(tmp_path):
    weights_file = save_random_model(tmp_path / "model") / "model.safetensors"
    save_file(
        {f"_orig_mod.{name}": weight.clone() for name, weight in load_file(weights_file).items()},
        weights_file,
    )
    overrides = f"model.path={tmp_path}/model", f"run.dir={tmp_path}/run", "cold_start.data=synthesized"
    log = elision("train", *ECHO, *overrides, code=2).stderr
    assert "unexpected keys, such as _orig_mod.model.embed_tokens.weight" in log.splitlines()[-1]
    assert "Analysing" not in log
    assert not (tmp_path / "run").exists()
