"""Reads agents' logs as lists of OpenAI chat messages."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from elision.rollout.data_file import DataFile
from elision.rollout.diet.conversation import Conversation
from elision.services import chat_messages
from elision.services.chat_messages import as_chat

type Messages = list[dict[str, Any]]

MAX_FILE_BYTES = 1 << 30
_LISTS = ("messages", "traj", "history", "input")


class NotALog(ValueError):
    pass


def read(path: Path) -> Iterator[Messages]:
    """Each run in a file."""
    return (messages for _, messages in read_with_places(path))


def read_with_places(path: Path) -> Iterator[tuple[str, Messages]]:
    with DataFile(path) as file:
        if not file.has_lines:
            _check_size(path)
        loose: Messages = []
        for entry in file.values():
            if isinstance(entry, dict) and ("role" in entry or (loose and "type" in entry)):
                if not loose:
                    _check_size(path)
                Conversation(_run([entry]))  # a mistake is found while its line is known
                loose.append(entry)
            else:
                yield file.where, _run(entry)
        if loose:
            yield "", _run(loose)


def _check_size(path: Path) -> None:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise ValueError(f"it is larger than {MAX_FILE_BYTES >> 30} GB: give one run to a line, as .jsonl")


def _run(log: Any) -> Messages:
    if isinstance(log, list):
        log = {"messages": log}
    if isinstance(log, dict) and "llm_interactions" in log:
        return list(_trae(log["llm_interactions"]))
    found = [log[name] for name in _LISTS if isinstance(log, dict) and isinstance(log.get(name), list)]
    if not found or not all(isinstance(entry, dict) for entry in found[0]):
        raise NotALog("it is neither a list of messages nor the log of an agent that Elision knows")
    if any("source" in event and "role" not in event for event in found[0]):
        return list(_openhands(found[0]))
    # No model is sent mini-swe-agent's last message. SWE-agent has a list of the calls that a result answers.
    entries = (entry for entry in found[0] if entry.get("role") != "exit")
    return as_chat(
        ({"tool_call_id": next(iter(e.get("tool_call_ids") or ()), None)} | e for e in entries), log
    )


def _trae(interactions: list[Any]) -> Iterator[dict[str, Any]]:
    """Each interaction has only the messages that were new."""
    for interaction in interactions:
        for message in interaction["input_messages"]:
            if result := message.get("tool_result"):
                text = "\n".join(filter(None, (result.get("result"), result.get("error"))))
                yield chat_messages.result(result["call_id"], text)
            else:
                yield {"role": message["role"], "content": message["content"]}
        response = interaction["response"]
        calls = [
            chat_messages.call(c["call_id"], c["name"], c["arguments"])
            for c in response.get("tool_calls") or ()
        ]
        yield {"role": "assistant", "content": response["content"]} | ({"tool_calls": calls} if calls else {})


def _openhands(events: list[Any]) -> Iterator[dict[str, Any]]:
    answered = None
    for event in events:
        call = event.get("tool_call_metadata")
        if "observation" in event:
            if call:
                yield chat_messages.result(call["tool_call_id"], event["content"])
            elif event["observation"] != "recall":
                yield {"role": "user", "content": event["content"]}
        elif call:
            reply = call["model_response"]["choices"][0]["message"]
            if reply != answered:  # every call of a reply is an event that holds the whole reply
                yield from as_chat([reply], {})
            answered = reply
        elif event["action"] in ("system", "message"):
            role = "assistant" if event["source"] == "agent" else "user"
            yield {
                "role": "system" if event["action"] == "system" else role,
                "content": event["args"]["content"],
            }
