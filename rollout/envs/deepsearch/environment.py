"""Questions over a corpus. A tool call is a search, and the answer is scored by exact match."""

from collections.abc import Callable, Sequence
from functools import partial

from elision.rollout.envs.data import existing, whole_number
from elision.rollout.envs.deepsearch import retrieval
from elision.rollout.envs.deepsearch.questions import normalized, read_questions
from elision.rollout.envs.environment import Environment, Move, Split, Step
from elision.rollout.envs.prompts import INSTRUCTIONS
from elision.rollout.errors import UsageError

_QUESTIONS = (
    "a .json or .jsonl file of questions with answers, such as hotpot_train_v1.1.json from "
    "https://hotpotqa.github.io, or a train.jsonl from the Hugging Face dataset RUC-NLPIR/FlashRAG_datasets"
)
_CORPUS = (
    "a .json or .jsonl file of passages, each with `title` and `text`, or `contents`. For all of Wikipedia, "
    "run the retrieval server of https://github.com/PeterGriffinJin/Search-R1 and set env.options.retriever"
)
_MAX_SOURCES = 4


class DeepSearch(Environment):
    instructions = INSTRUCTIONS["deepsearch"]
    max_turns = 8

    def __init__(
        self,
        questions: str = "",
        test_questions: str = "",
        corpus: str = "",
        retriever: str = "bm25",
        encoder: str = "intfloat/e5-small-v2",
        passages: int = 3,
        token: str = "",
    ) -> None:
        self._files = (
            existing("questions", questions, f"{_QUESTIONS}. With it, env.options.corpus takes the passages"),
            existing("test_questions", test_questions, _QUESTIONS) if test_questions else None,
        )
        self._retriever: Callable[[], retrieval.Retriever]
        if retriever in ("bm25", "e5"):
            file = existing("corpus", corpus, _CORPUS)
            self._retriever = partial(retrieval.local, file, encoder if retriever == "e5" else None)
        elif str(retriever).startswith(("http://", "https://")):
            self._retriever = partial(retrieval.remote, retriever, token)
        else:
            raise UsageError(f"env.options.retriever must be bm25, e5 or a server's URL, not '{retriever}'")
        self._count = whole_number("passages", passages)
        self._queries: list[str] = []
        self._seen: list[retrieval.Passage] = []

    def tasks(self, split: Split) -> Sequence[str]:
        self._retriever()  # built now, before any episode's deadline runs
        return list(read_questions(*self._files)[split])

    def reset(self, task_id: str) -> str:
        splits = read_questions(*self._files)
        self._question = splits["train"].get(task_id) or splits["test"][task_id]
        return f"Question: {self._question.text}"

    def step(self, action: str) -> Step:
        self._queries.append(action)
        found = self._retriever()(action, self._count) if action.strip() else []
        self._seen += found
        listed = (f"Passage {number}: {passage}" for number, passage in enumerate(found, 1))
        return Step("\n\n".join(listed) or "Nothing was found.")

    def answer(self, text: str) -> Step:
        return Step("", float(self._question.accepts(text)), True)

    def expert(self) -> Move:
        """Knows the answer, but searches until it has read the passages that support it."""
        question, answer = self._question, self._question.answers[0]
        if not self._queries:
            return Move("I start by searching for the question itself.", question.text)
        read = {passage.title for passage in self._seen}.union(self._queries)
        for title in question.sources[:_MAX_SOURCES]:
            if title not in read:
                return Move(f"I have yet to read about {title}.", title)
        for passage in self._seen:
            if f" {normalized(answer)} " in f" {normalized(str(passage))} ":
                return Move(f"The passage on {passage.title} gives it: {answer}.", answer, True)
        return Move(f"Putting the passages together, it is {answer}.", answer, True)
