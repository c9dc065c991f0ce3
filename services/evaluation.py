"""Evaluations: of one model, or of several cases side by side on the same tasks and seeds."""

from collections.abc import Mapping
from functools import partial
from statistics import fmean
from typing import Any

from elision.rollout import evaluation
from elision.rollout.episode import Episode
from elision.rollout.intervals import average
from elision.services.cluster import needs
from elision.services.config.checks import prices
from elision.services.config.schema import Config
from elision.services.crew import Crew, Member
from elision.services.model_files import get_revision
from elision.services.roles import Role
from elision.services.rollout_pool import RolloutPool, rollout_pool
from elision.services.supervisor import Supervisor, supervise


async def play(config: Config, pool: RolloutPool, title: str) -> list[Episode]:
    tasks = pool.tasks.evaluation_tasks(config.eval.episodes, config.eval.samples)
    episodes = await pool.play(title, tasks, config.eval.temperature)
    for episode in episodes:
        episode.reward = episode.task_reward
    return episodes


def report(config: Config, episodes: list[Episode]) -> dict[str, Any]:
    return evaluation.report(episodes, prices(config.eval.prices), config.eval.samples, bool(config.env.mix))


async def compare(cases: Mapping[str, tuple[Config, str]]) -> dict[str, Any]:
    """Each case is a config and its model. Every case but the first also gets its `gaps` from that one."""
    played, templates = {}, {}
    for name, (config, model) in cases.items():
        async with rollout_pool(config) as pool:
            await pool.find_tasks()
            await pool.serve(model)
            played[name], templates[name] = await play(config, pool, f"evaluation ({name})"), pool.template
    results = {name: report(config, played[name]) for name, (config, _) in cases.items()}
    first, *others = cases
    config, model = cases[first]
    for name in others:
        gaps = evaluation.gaps(played[name], played[first], prices(config.eval.prices))
        results[name] |= {"gaps": {measure: gap._asdict() for measure, gap in gaps.items()}, "kl": None}
    identities = {name: (path, get_revision(path, case.model)) for name, (case, path) in cases.items()}
    # A KL needs two local models that sample the same tokens, with some chance in it.
    comparable = [
        name
        for name in others
        if identities[name] != identities[first]
        and templates[name] == templates[first]
        and not cases[name][0].endpoint.url
    ]
    if comparable and config.eval.temperature and not config.endpoint.url:
        async with supervise(config) as supervisor:
            scorer = _scorer(supervisor, model)
            for name in comparable:
                results[name]["kl"] = _kl(played[name], await scorer.call("log_ratios", played[name]))
    return results


def _scorer(supervisor: Supervisor, model: str) -> Crew:
    config = supervisor.config
    options = needs(config, config.generator)

    async def start(member: Member) -> None:
        await member.role.build(config)
        await member.role.call("start", model)

    return Crew(
        supervisor,
        "scorer {}",
        1,
        partial(Role, role="divergence_role:DivergenceRole", config=config, **options),
        start,
    )


def _kl(episodes: list[Episode], log_ratios: list[float]) -> dict[str, Any]:
    estimate = average([fmean(ratios) for ratios in evaluation.by_task(episodes, log_ratios).values()])
    return estimate._asdict()
