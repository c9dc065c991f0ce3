"""Questions in the forms of HotpotQA, MuSiQue and FlashRAG, and how an answer is judged."""

import re
import string
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from elision.rollout.data_file import DataFile, required
from elision.rollout.envs import data
from elision.rollout.envs.environment import Split
from elision.rollout.envs.splits import fingerprint, split_of

_ARTICLES = re.compile(r"\b(a|an|the)\b")
_PUNCTUATION = str.maketrans("", "", string.punctuation)


def normalized(text: str) -> str:
    """As SQuAD's exact match has it: no case, punctuation, articles or extra spaces."""
    return " ".join(_ARTICLES.sub(" ", text.lower().translate(_PUNCTUATION)).split())


@dataclass(frozen=True, slots=True)
class Question:
    text: str
    answers: list[str]
    sources: list[str]
    """The titles of the passages that support the answer, where they are known."""

    def accepts(self, answer: str) -> bool:
        # An answer such as "The The" normalises to nothing, and saying nothing must not match it.
        return (normalized(answer) or answer.lower().strip()) in {
            normalized(known) or known.lower().strip() for known in self.answers
        }


@data.shared
def read_questions(path: Path, test_path: Path | None) -> dict[Split, dict[str, Question]]:
    """By split and id. An id is a hash of the text, so a question that is listed twice is one task."""
    listed = _read(path)
    test = _read(test_path) if test_path else {key: q for key, q in listed.items() if split_of(key) == "test"}
    return {"train": {key: question for key, question in listed.items() if key not in test}, "test": test}


def _read(path: Path) -> dict[str, Question]:
    with DataFile(path) as file:
        questions = [_question(entry) for entry in file.rows() if entry.get("answerable", True)]
        return dict(sorted({f"{fingerprint(normalized(q.text)):016x}": q for q in questions}.items()))


def _question(entry: dict[str, Any]) -> Question:
    given = entry["golden_answers"] if "golden_answers" in entry else entry["answer"]
    answers = [*(given if isinstance(given, list) else [given]), *entry.get("answer_aliases", ())]
    answers = [str(answer) for answer in answers if answer is not None and str(answer).strip()]
    if not answers:
        raise ValueError(f"the question '{entry['question']}' has no answer")
    facts = entry.get("supporting_facts") or entry.get("metadata", {}).get("supporting_facts") or ()
    titles = list(facts["title"]) if isinstance(facts, dict) else [title for title, _ in facts]
    titles += [passage["title"] for passage in entry.get("paragraphs", ()) if passage.get("is_supporting")]
    return Question(required(entry, "question").strip(), answers, list(dict.fromkeys(titles)))
