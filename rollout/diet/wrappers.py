"""Agents put results in the user's role, and the user's words in results. Only known wrappers tell which."""

import re

COMMAND_LENGTH = 300

_OUTPUT = re.compile(r"<returncode>|<tool_response(_\d+)?>|OBSERVATION:\n|EXECUTION RESULT of \[")
_SHELL_PROMPT = "\nbash-$"
_WRITTEN_CALL = re.compile(r"(?:^```\w*\n|<command>\n?|<tool_call>)(.+)", re.MULTILINE)
_USERS_WORDS = ("The user doesn't want", "User has answered", "The user rejected")


def is_output(user_message: str) -> bool:
    return bool(_OUTPUT.match(user_message)) or user_message.endswith(_SHELL_PROMPT)


def has_instructions(result: str) -> bool:
    return result.startswith(_USERS_WORDS) or "<system-reminder>" in result


def written_call(reply: str, output: str) -> tuple[str, str]:
    """The tool and the command of a reply that has its call in its text."""
    command = (_WRITTEN_CALL.findall(reply) or [""])[-1][:COMMAND_LENGTH]
    return "bash" if output.startswith("<returncode>") or output.endswith(_SHELL_PROMPT) else "", command
