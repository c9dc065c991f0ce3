"""An episode that someone else's program plays. All that is seen of it are its calls, and a reward."""

from dataclasses import replace

from elision.rollout.agent import Limits, Sampler, add_turn
from elision.rollout.context.history import Edit, Prompt
from elision.rollout.dialogue import Completion, Dialogue, Exchange, Request
from elision.rollout.episode import Episode, Tokens
from elision.rollout.errors import Refusal
from elision.rollout.generators.engine import Sample
from elision.rollout.tree import Tree


def episode_over() -> Refusal:
    return Refusal(410, "this episode is over, or there never was one with this id: ask for another")


class ExternalEpisode:
    """Each call is a turn. One whose context does not extend an earlier turn starts a branch."""

    def __init__(self, episode: Episode, dialogue: Dialogue, limits: Limits, sample: Sampler) -> None:
        self.episode = episode
        self._dialogue, self._limits, self._sample = dialogue, limits, sample
        self._tree, self._in_flight, self._hit_a_limit = Tree(), 0, False
        self._sampled: dict[bytes, Tokens] = {}
        self._turn_of: dict[bytes, int] = {}
        """Both are by the names of a reply."""

    async def complete(self, request: Request) -> Completion:
        turns, chat, policy = self.episode.turns, self._dialogue.chat, self._dialogue.policy
        layout = self._dialogue.lay_out(request, self._sampled)
        sampled = await self._sample_within_limits(layout.prompt)
        completion = self._dialogue.completion(request, layout, sampled.ids)
        *earlier, names = request.names(completion.said)
        if earlier:
            self._follow_up(earlier[-1], request.exchanges[-1], layout.edits[-1])
        self._sampled |= dict.fromkeys(names, sampled.ids)
        self._turn_of |= dict.fromkeys(names, len(turns))
        text = chat.decode(sampled.ids)
        reply = policy.read(text) if policy else None
        turn = add_turn(self._tree, chat, layout.prompt, sampled, text, reply, "", Edit())
        turns.append(turn if policy else replace(turn, parsed=True))
        return completion

    def end(self, reward: float, success: bool) -> None:
        episode = self.episode
        episode.task_reward, episode.success = reward, success
        episode.status = "truncated" if self._hit_a_limit else "done"
        if not episode.turns:
            episode.status, episode.error = "failed", "the agent reported a reward without calling the model"

    async def _sample_within_limits(self, prompt: Prompt) -> Sample:
        turns = self.episode.turns
        generated = sum(len(turn.sampled_ids) for turn in turns)
        budget = self._limits.budget(replace(prompt, turns=len(turns) + self._in_flight), generated)
        if not budget:
            self._hit_a_limit = True
            raise Refusal(400, "this episode is out of turns, tokens or context: report its reward")
        self._in_flight += 1
        try:
            sampled = await self._sample(prompt, budget)
        finally:
            self._in_flight -= 1
        if self.episode.status != "running":
            raise episode_over()
        return sampled

    def _follow_up(self, names: tuple[bytes, bytes], exchange: Exchange, edit: Edit) -> None:
        """Only the call after a turn shows what that turn observed, and what it removed."""
        if known := [self._turn_of[name] for name in names if name in self._turn_of]:
            turns = self.episode.turns
            turns[known[0]] = replace(
                turns[known[0]],
                observation="\n".join(text for _, text in exchange.responses),
                omitted=edit.omitted,
                omitted_tokens=edit.saved_tokens,
            )
