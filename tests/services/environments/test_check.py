import pytest

from elision.services.config.schema import Env
from elision.services.environments.check import check


async def complaints(name):
    findings = await check(Env(name, timeout_seconds=2), [], 60)
    return [(f.verdict, f.check, f.message) for f in findings if f.verdict != "ok"]


@pytest.mark.parametrize("name", ["tests.environments:Echo", "tests.environments:AsyncEcho", "textcraft"])
async def test_a_sound_environment_gets_no_complaint(name):
    assert await complaints(name) == []


@pytest.mark.parametrize(
    ("name", "verdict", "found_by", "advice"),
    [
        ("Overlapping", "failed", "tasks", "in both splits, such as 'same'"),
        ("NoTests", "failed", "tasks", "no test tasks"),
        ("ShuffledTasks", "failed", "tasks", "seed any shuffle"),
        ("Silent", "warning", "tasks", "no instructions"),
        ("GymStyle", "failed", "contract", "must return a Step, not tuple"),
        ("Percent", "failed", "contract", "from 0 to 1, not 100"),
        ("Hanging", "failed", "contract", "time.sleep(1000)"),
        ("BadClose", "failed", "contract", "already closed"),
        ("LostExpert", "failed", "expert", "solved 0 of 8"),
        ("Picky", "failed", "wrong actions", "answer the action 'xyzzy' with an observation"),
        ("Generous", "failed", "rewards", "Doing nothing must score 0"),
        ("RewardPerStep", "warning", "rewards", "Give the total so far"),
        ("Unseeded", "failed", "repeatable", "declare `replays = False`"),
        ("DeclaredUnseeded", "warning", "isolation", "cannot be compared"),
        ("SharedState", "failed", "isolation", "Keep state in `self`"),
        ("Wordy", "warning", "observations", "shorten them"),
        ("Blocking", "warning", "latency", "Steps hold each other up"),
        ("Leaking", "warning", "memory", "3 MB stay behind"),
    ],
)
async def test_each_mistake_is_found_by_its_own_check(name, verdict, found_by, advice):
    (*finding, message), *others = await complaints(f"tests.services.environments.broken:{name}")
    assert [other[:2] for other in others] == [("warning", "isolation")] * (name == "Unseeded")
    assert finding == [verdict, found_by]
    assert advice in message
