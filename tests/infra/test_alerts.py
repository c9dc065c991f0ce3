"""Each alert fires on its trouble, and none on a sound run, by Prometheus's own evaluator."""

import shutil
import subprocess

import pytest
import yaml

from tests.infra.files import INFRA

RULES = INFRA / "monitoring" / "alerts.yaml"
SOUND = {
    "step": "0+1x120",
    "steps": "500x120",
    "seconds_since_step": "30x120",
    'roles{role="generator"}': "2x120",
    "lost_roles": "0x100 1x20",
    'activity{role="learner",activity="waiting for a batch"}': "0.05x120",
    'learning_fault{kind="unparsed"}': "0x120",
    "dropped_groups": "0x100 3x20",
}
"""A value for each minute of two hours."""
CASES = [
    ({}, None),
    ({"step": "419+1x80", "steps": "500x80"}, None),
    ({'roles{role="generator"}': "0x120", "seconds_since_step": "0x120"}, None),
    ({"step": "0+1x80", "steps": "500x80"}, "ElisionRunGone"),
    ({"seconds_since_step": "0+60x120"}, "ElisionRunStalled"),
    ({'roles{role="generator"}': "2x100 0x20"}, "ElisionRoleMissing"),
    ({"lost_roles": "0x100 1+1x20"}, "ElisionRolesKeepDying"),
    ({'activity{role="learner",activity="waiting for a batch"}': "0.8x120"}, "ElisionLearnerStarved"),
    ({'learning_fault{kind="unparsed"}': "0x100 1x20"}, "ElisionLearningFault"),
    ({"dropped_groups": "0+1x120"}, "ElisionGroupsDropped"),
]


def series(name, values):
    name, _, labels = name.partition("{")
    return {"series": f'ray_elision_{name}{{run="r",{labels or "}"}', "values": values}


@pytest.mark.skipif(not shutil.which("promtool"), reason="needs Prometheus's promtool")
@pytest.mark.parametrize(("changes", "alert"), CASES)
def test_only_the_right_alert_fires(tmp_path, changes, alert):
    firing = {
        "expr": 'count by (alertname) (ALERTS{alertstate="firing"})',
        "eval_time": "2h",
        "exp_samples": [{"labels": f'{{alertname="{alert}"}}', "value": 1}] if alert else [],
    }
    inputs = [series(*entry) for entry in (SOUND | changes).items()]
    test = {"interval": "1m", "input_series": inputs, "promql_expr_test": [firing]}
    (file := tmp_path / "test.yaml").write_text(yaml.safe_dump({"rule_files": [str(RULES)], "tests": [test]}))
    done = subprocess.run(["promtool", "test", "rules", file], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_every_alert_has_a_case():
    (group,) = yaml.safe_load(RULES.read_text())["groups"]
    assert {rule["alert"] for rule in group["rules"]} == {alert for _, alert in CASES if alert}
