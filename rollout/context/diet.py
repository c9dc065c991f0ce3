"""AgentDiet as a context policy: a reducer shortens old observations, and the agent is not told."""

from dataclasses import dataclass, field

from elision.rollout.context.history import Edit, History
from elision.rollout.context.policy import ContextPolicy
from elision.rollout.diet.reducer import WITHOUT_MODEL, Reducer, Reduction
from elision.rollout.diet.steps import NOTE, Piece, Step
from elision.rollout.grammar import Reply
from elision.rollout.ledger import PRICES


@dataclass(frozen=True)
class Diet(ContextPolicy):
    """Replies stay as they were sampled."""

    reducer: str = field(default="rules", metadata={"choices": WITHOUT_MODEL})
    prices: str = field(default="default", metadata={"choices": PRICES})
    delay: int = 2
    threshold: int = field(default=500, metadata={"least": 0})

    @property
    def phrases(self) -> tuple[str, ...]:
        return self.rules, NOTE

    def edit(self, history: History, reply: Reply | None) -> Edit:
        reducer = Reducer(self.reducer, self.delay, self.threshold, PRICES[self.prices])
        said, observation = history.latest
        output = Piece("output", observation, command=reply.action if reply else "")
        steps, before = history.memory or ([Step((Piece("instruction", history.task, True),))], Reduction())
        steps.append(Step((Piece("thought", said, fixed=True), output)))
        after = reducer.reduce(steps, since=before)
        history.memory = steps, after
        changed = [at for at, step in enumerate(before.steps) if after.steps[at] is not step]
        saved = sum(history.shorten(at, after.steps[at].pieces[-1].text) for at in changed)
        return Edit(tuple(at for at in changed if before.steps[at] is steps[at]), saved)
