"""The start-up checks, which run on the actors of a training run before its first long stage."""

import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Literal

from elision.rollout.agent import Agent
from elision.rollout.context.history import Prompt
from elision.rollout.episode import Episode
from elision.rollout.errors import RunError
from elision.rollout.generators.engine import Sample, Sampling
from elision.rollout.generators.weights import Manifest
from elision.services import progress
from elision.services.config.schema import Config, environments
from elision.services.learner_group import LearnerGroup
from elision.services.peers import Hosts
from elision.services.rollout_pool import RolloutPool
from elision.services.run_folder import RunFolder
from elision.services.waits import first, stall_deadline, together

_CHECK_VERSION = -2
"""The version of the weights that the checks send. Versions of a run start at 0, and -1 is perturbed."""
_EPISODES_PER_ENVIRONMENT = 4
_MAX_TURNS = 3

type Verdict = Literal["ok", "warning", "skipped", "failed"]
type _Finding = tuple[Verdict, str]


@dataclass(frozen=True)
class CheckResult:
    check: str
    verdict: Verdict
    seconds: float
    message: str


async def load_model(pool: RolloutPool, learner: LearnerGroup, model: str, reference: Path | None) -> None:
    """Load `model` into the learner, and into the generators that have not started yet."""
    await together(pool.start_generators(model), learner.call("load", model, reference))


class StartupChecks:
    """Runs the checks in order, and raises at the first failure."""

    def __init__(self, config: Config, reinforce: bool) -> None:
        self.results: list[CheckResult] = []
        self.passed = False
        self._running: tuple[str, float] | None = None
        """The name and the start time of the check in progress."""
        self._config, self._reinforce = config, reinforce
        has_starting_weights = RunFolder(config.run.dir).weights(0).exists()
        self._cold_start_pending = bool(config.cold_start and not has_starting_weights)

    async def run(self, pool: RolloutPool, learner: LearnerGroup, model: str, reference: Path | None) -> None:
        """Afterwards `learner` holds `model` and `reference` unchanged, as after `load_model`."""
        checks: dict[str, Callable[[], Awaitable[_Finding]]] = {
            "memory": partial(self._check_memory, pool, learner, model),
            "collective": partial(_check_collective, learner),
            "weights": partial(_check_weights, pool, learner, model, reference),
            "parity": partial(_check_parity, learner),
            "weight_update": partial(self._check_weight_update, pool, learner),
            "episodes": partial(self._check_episodes, pool, learner),
        }
        self.results.clear()
        for name, run_check in checks.items():
            self._running = name, time.perf_counter()
            verdict, message = await run_check()
            seconds = self._record_result(verdict, message)
            progress.say(f"Start-up check {name}: {verdict} in {seconds:.1f} s. {message}")
        self.passed = True

    def record_failure(self, error: Exception) -> None:
        """Attribute `error` to the running check, or raise it if there is none.

        A generator's error is raised by the supervisor, which cancels `run`.
        """
        if not self._running:
            raise error
        self._record_result("failed", str(error))

    def _record_result(self, verdict: Verdict, message: str) -> float:
        assert self._running
        (name, start_time), self._running = self._running, None
        seconds = round(time.perf_counter() - start_time, 2)
        self.results.append(CheckResult(name, verdict, seconds, message))
        return seconds

    async def _check_memory(self, pool: RolloutPool, learner: LearnerGroup, model: str) -> _Finding:
        config = self._config
        if not (config.learner.gpus or config.generator.gpus):
            return "skipped", "No generator or learner rank uses a GPU"
        generator_gpu_gib = await pool.generators.wait_for_gpu_gib() if config.generator.gpus else None
        return "ok", await learner.ranks[0].call("check_memory", model, generator_gpu_gib, self._reinforce)

    async def _check_weight_update(self, pool: RolloutPool, learner: LearnerGroup) -> _Finding:
        generators = pool.generators
        generators.test_with(await learner.export_perturbed())
        exports: list[Callable[[], Awaitable[Manifest]]] = [partial(learner.export, _CHECK_VERSION)]
        if self._config.model.dtype == "bfloat16":  # float32 weights always travel whole
            exports.insert(0, learner.export_checked_delta)
        for export_weights in exports:
            await generators.push(await export_weights())
            async with stall_deadline(self._config.run.stall_seconds, "no generator accepted the weights"):
                await pool.supervisor.changes.until(lambda: generators.crew.working)
        return "ok", "A generator reproduces the learner's log-probs with perturbed and original weights"

    async def _check_episodes(self, pool: RolloutPool, learner: LearnerGroup) -> _Finding:
        labels = [label for label, env in environments(self._config.env).items() if not env.external]
        if not labels:
            return "skipped", "An external agent runs every environment"
        agents = pool.tasks.agents(pool.template)
        by_environment = await together(*(_run_episodes(pool, label, agents[label]) for label in labels))
        episodes = [episode for environment_episodes in by_environment for episode in environment_episodes]
        if all(episode.status == "failed" for episode in episodes):
            raise RunError(f"the environment {episodes[0].env} keeps failing. {episodes[0].error}")
        logprob_error, *_ = await learner.call("check_sampled_logprobs", episodes)
        verdict, message = summarize_episodes(episodes, self._cold_start_pending)
        return verdict, f"Sampled log-probs are {logprob_error:.2g} from the learner's. {message}"


def summarize_episodes(episodes: list[Episode], cold_start_pending: bool) -> _Finding:
    """Report the parse rate. A model is not expected to know the turn format before its cold start."""
    turns = [turn for episode in episodes for turn in episode.acting_turns]
    parsed_count = sum(turn.parsed for turn in turns)
    message = f"{parsed_count} of {len(turns)} turns parsed in {len(episodes)} episodes"
    if failed := [episode for episode in episodes if episode.status == "failed"]:
        return "warning", f"{message}, of which {len(failed)} failed. In {failed[0].env}: {failed[0].error}"
    if cold_start_pending:
        return "ok", f"{message}, before the cold start"
    if turns and not parsed_count:
        return "warning", f"{message}, so RL has no reward to learn from. One reply: {turns[0].text[:300]!r}"
    return "ok", message


async def _check_collective(learner: LearnerGroup) -> _Finding:
    backend, *_ = await learner.call("check_collective")
    return "ok", f"An all-reduce over {backend} gives the expected sum at world size {len(learner.ranks)}"


async def _check_weights(
    pool: RolloutPool, learner: LearnerGroup, model: str, reference: Path | None
) -> _Finding:
    await load_model(pool, learner, model, reference)  # the loader rejects an incomplete checkpoint
    return "ok", f"Every weight of {model} is loaded"


async def _check_parity(learner: LearnerGroup) -> _Finding:
    message, *_ = await learner.call("check_parity")
    return "ok", message


async def _run_episodes(pool: RolloutPool, label: str, agent: Agent) -> list[Episode]:
    """Run the first turns of a few training tasks. A rollout worker could not end them early."""
    config, host_pool = pool.supervisor.config, pool.hosts[label]
    agent = replace(agent, limits=replace(agent.limits, turns=min(agent.limits.turns, _MAX_TURNS)))
    hosts = Hosts(label, pool.tasks.about[label].replays, config.run.stall_seconds)

    async def follow_hosts() -> None:
        while True:
            await hosts.update(listing := host_pool.listing())
            await host_pool.changed(listing)

    async def run_episode(index: int) -> Episode:
        episode = Episode(f"check-{index}", -1, *pool.tasks.task_of(label, index))

        async def sample_turn(prompt: Prompt, max_tokens: int) -> Sample:
            seed = (index << 32) + len(prompt.ids)
            sampling = Sampling(max_tokens, config.generator.temperature, agent.chat.stop_ids, seed)
            sample: Sample = await pool.generators.crew.call("generate", prompt.ids, sampling)
            return sample

        async with hosts.session() as session:
            async for _ in agent.play(episode, session, sample_turn):
                if sum(len(turn.sampled_ids) for turn in episode.turns) >= config.rollout.max_turn_tokens:
                    break
        return episode

    try:
        episodes: list[Episode] = await first(
            follow_hosts(), together(*map(run_episode, range(_EPISODES_PER_ENVIRONMENT)))
        )
        return episodes
    finally:
        await hosts.close()
