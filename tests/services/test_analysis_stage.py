"""The analysis stage on an in-process pool: stored formats, unparsed replies and extra generators."""

import asyncio
import json
import shutil
import subprocess
import sys
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest
from transformers import AutoTokenizer

from elision.rollout.chat import Template
from elision.rollout.envs.instance import Instance
from elision.rollout.envs.vault import Vault
from elision.rollout.errors import RoleLost, RunError, UsageError
from elision.rollout.script import Script
from elision.services import analysis, durable
from elision.services.analysis_cost import estimate_model_calls
from elision.services.analysis_folder import AnalysisFolder
from elision.services.analysis_generators import (
    add_extra_generators,
    count_extra_generators,
    get_extra_resources,
)
from elision.services.config.load import load
from elision.services.crew import Crew
from elision.services.environments.task_set import TaskSet
from elision.services.generator_pool import GeneratorPool
from elision.services.rollout_pool import RolloutPool
from elision.services.rollout_worker import RolloutWorker
from elision.services.stages.analysis import describe_model_calls
from elision.services.supervisor import supervise
from elision.trainer import analysis_report
from tests import reader, simulated_agent

STORED_MODEL = "tests/stored/run-1/weights/0"
STORED_OVERRIDES = [
    "endpoint.url=http://127.0.0.1:1/v1",
    "endpoint.model=reader",
    "endpoint.body_without_thought.effort=none",
    "env.options.rooms=3",
    "analysis.samples=4",
    "rollout.max_turn_tokens=100",
]


class LocalPool:
    """Has the `RolloutPool` interface that the analysis uses, with a real worker and a simulated model."""

    at_once, each, failure = 6, RolloutPool.each, None

    def __init__(self, config, template, model):
        self.supervisor, self.call_count = SimpleNamespace(work_done=0), 0
        self.tasks = TaskSet(config, {"vault": Instance(Vault(3)).describe()})
        self.workers = SimpleNamespace(staying=[0], call=self.call_worker)
        self._worker = worker = RolloutWorker(config, 0)
        worker._agents, worker._about = self.tasks.agents(template), self.tasks.about
        worker._hosts = {"vault": SimpleNamespace(next=partial(asyncio.sleep, 0, self))}
        worker._router = SimpleNamespace(forget=lambda group_id: None)

        def count_call(*arguments):
            self.call_count += 1
            return model(*arguments)

        create_sampler = simulated_agent.create_sampler_factory(worker._agents["vault"].chat, count_call)
        worker._sampler = lambda env, group_id, temperature, seeds: create_sampler(seeds)

    def session(self, session_id):
        return nullcontext(simulated_agent.LocalSession(partial(Vault, 3)))

    async def call_worker(self, method, *arguments, patient):
        return await getattr(self._worker, method)(*arguments)

    async def demonstrate(self, tasks):
        return [(env, Script.of(Instance(Vault(3)).demonstrate(task_id, 7))) for env, task_id in tasks]


@pytest.fixture
def create_stage(tmp_path):
    template = Template.of(AutoTokenizer.from_pretrained(STORED_MODEL))

    def create(model, *overrides):
        config = load("vault", [f"analysis.dir={tmp_path}", *STORED_OVERRIDES, *overrides])
        return config, LocalPool(config, template, model), AnalysisFolder(config)

    return create


@pytest.mark.parametrize("version", [1, 2])
async def test_a_stored_analysis_opens_and_resumes(create_stage, tmp_path, version):
    stored = Path(f"tests/stored/analysis-{version}")
    shutil.copytree(stored, tmp_path, dirs_exist_ok=True)
    _, _, directory = create_stage(reader.reply, "analysis.tasks=2")
    stored_report = directory.finished_report()
    assert ("unrecorded number for 2 tasks" in describe_model_calls(stored_report)) == (version == 1)
    recomputed = analysis_report.report(directory.read_findings(), 4)["by_turn"]
    assert [(row["turn"], row["measure"], row["tasks"], row["mean"]) for row in recomputed] == [
        (row["turn"], row["measure"], row["tasks"], row["mean"]) for row in stored_report["by_turn"]
    ]
    with pytest.raises(UsageError, match=r"analysis\.samples=4, not 5"):
        create_stage(reader.reply, "analysis.samples=5")[2].check(STORED_MODEL)

    directory.checked.unlink()
    config, pool, directory = create_stage(reader.reply, "analysis.tasks=3", "analysis.turn_stride=2")
    with directory.claim(STORED_MODEL):
        report = await analysis._analyze(config, pool, directory)
        assert report["model_calls"] == stored_report.get("model_calls", 0) + pool.call_count
        await analysis._synthesize(config, pool, directory)
    assert (report["tasks"], directory.settings()["format"]) == (3, 2)
    assert durable.read_lines(directory.findings)[:2] == durable.read_lines(stored / "findings.jsonl")
    rows = [row for task in durable.read_lines(directory.checked) for row in task["rows"]]
    assert all(row in rows for row in durable.read_lines(stored / "samples.jsonl"))


def test_another_revision_of_the_model_is_rejected(create_stage):
    def open_directory(revision):
        return create_stage(reader.reply, "model.path=org/model", f"model.revision={revision}")[2]

    with (directory := open_directory("first")).claim("org/model"):
        shutil.copy("tests/stored/analysis-2/findings.jsonl", directory.findings)
    with pytest.raises(UsageError, match=r'model\.revision="first", not "second"'):
        open_directory("second").check("org/model")


def test_a_later_format_is_rejected(create_stage, tmp_path):
    shutil.copytree("tests/stored/analysis-2", tmp_path, dirs_exist_ok=True)
    (tmp_path / "analysis-settings.json").write_text(json.dumps({"format": 3}))
    with pytest.raises(UsageError, match="upgrade Elision"):
        create_stage(reader.reply)[2].check(STORED_MODEL)


async def test_an_unparsed_teacher_stops_the_stage_before_any_trial(create_stage):
    config, pool, directory = create_stage(lambda *_: "Sure! I go to the next room.", "analysis.tasks=200")
    with pytest.raises(RunError, match=r"(?s)do not parse.*Sure! I go to the next room.*teacher=expert"):
        await analysis._analyze(config, pool, directory)
    assert pool.call_count <= 8 * Vault(3).max_turns
    assert not directory.findings.exists()


async def test_an_unparsed_model_is_analysed_with_the_expert_as_teacher(create_stage):
    overrides = "analysis.teacher=expert", "analysis.tasks=2", "analysis.samples=1"
    report = await analysis._analyze(*create_stage(lambda *_: "Sure!", *overrides))
    assert (report["tasks"], report["thoughts"]["omittable"]) == (2, 0)


async def test_a_minority_of_unparsed_episodes_is_analysed_too(create_stage):
    def generate_reply(texts, thinks, rng):
        is_unparsed = "Sure!" in texts or (len(texts) == 4 and "lamp is" in texts[-1])
        return "Sure!" if is_unparsed else reader.reply(texts, thinks, rng)

    config, pool, directory = create_stage(generate_reply, "analysis.tasks=6", "analysis.samples=1")
    report = await analysis._analyze(config, pool, directory)
    assert (report["tasks"], report["model_calls"]) == (6, pool.call_count)
    assert 0.5 <= report["teacher_pass_at_1"] < 1


@pytest.mark.parametrize(
    ("ranks", "learner_gpus", "generator_gpus", "expected"),
    [
        (4, 1, 1, 4),
        (3, 1, 2, 1),
        (1, 0.6, 0.2, 3),
        (2, 0.6, 0.4, 2),
        (1, 0.3, 0.7, 0),
        (2, 0.5, 1, 0),
        (2, 1, 0, 0),
    ],
)
def test_extra_generators_fit_in_the_learner_gpus(ranks, learner_gpus, generator_gpus, expected):
    config = load("qwen3-4b", [])
    config.learner.ranks, config.learner.gpus, config.generator.gpus = ranks, learner_gpus, generator_gpus
    assert count_extra_generators(config) == expected
    config.endpoint.url = "http://127.0.0.1:1/v1"
    assert count_extra_generators(config) == 0


class FakeRole:
    started, is_lost, pulse = False, False, None

    def __init__(self, name):
        self.name = name

    async def watch(self):
        await asyncio.Future()

    def stop(self, cause="was stopped"):
        self.is_lost = True
        return RoleLost(cause)


async def test_extra_generators_that_are_pending_or_fail_do_not_stop_the_stage():
    async def start_generator(member):
        if member.number == 2:
            await asyncio.Future()  # the cluster has no free GPU
        if member.number > 2:
            await asyncio.sleep(0.01)
            raise member.role.stop("ran out of memory")

    async with asyncio.timeout(10), supervise(load("vault", ["run.max_restarts=1"])) as supervisor:
        crew = Crew(supervisor, "generator {}", 1, FakeRole, start_generator)
        await supervisor.changes.until(lambda: crew.open)
        add_extra_generators(crew, supervisor, 4)
        await supervisor.changes.until(lambda: len(crew.members) == 3)
        assert [member.number for member in crew.staying] == [0, 1, 2]
        assert [member.number for member in crew.open] == [0, 1]


def test_the_estimate_weights_a_mix_and_imports_no_torch():
    short, long = (estimate_model_calls(load("vault", [f"env.max_turns={turns}"])) for turns in (4, 10))
    assert estimate_model_calls(load("vault", [])) == long
    assert Vault.max_turns == Vault().max_turns
    mix = "env.mix={a: {name: vault, max_turns: 4, weight: 2}, b: {name: vault, max_turns: 10}}"
    expected = {stage: (2 * short[stage] + long[stage]) / 3 for stage in ("analysis", "synthesis")}
    assert estimate_model_calls(load("vault", [mix])) == pytest.approx(expected, abs=2)
    code = "import sys, elision.services.analysis_cost; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


async def test_extra_generators_request_the_resources_of_the_learners_nodes(monkeypatch):
    requested_resources = []

    def create_role(name, role, config, **options):
        requested_resources.append(options["resources"])
        return FakeRole(name)

    monkeypatch.setattr("elision.services.generator_pool.Role", create_role)
    monkeypatch.setattr(GeneratorPool, "_start", lambda self, member: asyncio.Future())
    overrides = "generator.resources.generator=1", "learner.resources.learner=1", "generator.gpus=2"
    config = load("qwen3-8b", ["ray.address=auto", "generator.replicas=1", *overrides])
    async with supervise(config) as supervisor:
        pool = GeneratorPool(supervisor)
        pool.extra_resources = get_extra_resources(config)
        add_extra_generators(pool.crew, supervisor, count_extra_generators(config))
        pool.crew.members[0].leaving = True
        pool.crew.resize(3)
    assert requested_resources == [{"generator": 1}, {"learner": 2}, {"learner": 2}, {"generator": 1}]
