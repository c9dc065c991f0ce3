"""A coding agent's history in the form of each API."""

import json


def exchange(number):
    """A command and its output."""
    if number % 3 == 0:
        passed = [f"tests/test_part.py::test_case_{n} PASSED" for n in range(90)]
        return "pytest -v", "\n".join([*passed, f"FAILED test_{number}: KeyError", "1 failed, 90 passed"])
    if number % 3 == 1:
        return "cat part.py", "\n".join(f"    value_{n} = compute(value, {n})" for n in range(80))
    script = "\n".join(['print("one more \\"line\\" of the script, naïve")'] * 30)
    return f"python - <<EOF\n{script}\nEOF", "one more line of the script\n" * 30


def chat(steps, exchange=exchange):
    messages = [{"role": "system", "content": "Be careful.\n" * 50}, {"role": "user", "content": "Fix it."}]
    for number in range(1, steps + 1):
        command, output = exchange(number)
        function = {"name": "bash", "arguments": json.dumps({"command": command, "timeout": 5})}
        call = {"id": f"call_{number}", "type": "function", "function": function}
        messages.append({"role": "assistant", "content": f"Step {number}.", "tool_calls": [call]})
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": output})
    return messages


def anthropic(steps, thinks=()):
    messages = [{"role": "user", "content": "Fix it."}]
    for number in range(1, steps + 1):
        command, output = exchange(number)
        call = {"type": "tool_use", "id": f"call_{number}", "name": "bash", "input": {"command": command}}
        thinking = [{"type": "thinking", "thinking": "Hm.\n" * 50, "signature": "c2ln"}] * (number in thinks)
        result = {
            "type": "tool_result",
            "tool_use_id": call["id"],
            "content": [{"type": "text", "text": output}],
        }
        messages.append({"role": "assistant", "content": [*thinking, {"type": "text", "text": "On."}, call]})
        messages.append({"role": "user", "content": [result]})
    return messages


def responses(steps, reasons=()):
    items = [{"role": "user", "content": [{"type": "input_text", "text": "Fix it."}]}]
    for number in range(1, steps + 1):
        command, output = exchange(number)
        if number in reasons:
            items.append(
                {"type": "reasoning", "id": f"rs_{number}", "summary": [], "encrypted_content": "c2ln"}
            )
        call = {"call_id": f"call_{number}", "name": "bash", "arguments": json.dumps({"command": command})}
        items.append({"type": "function_call", **call})
        items.append({"type": "function_call_output", "call_id": call["call_id"], "output": output})
    return items


FORMS = {"chat": chat, "messages": anthropic, "responses": responses}


def shape(value, name=""):
    """All of a request but the texts that a reducer may shorten."""
    if name == "arguments":
        value = json.loads(value)
    if isinstance(value, dict):
        return {key: shape(item, key) for key, item in value.items()}
    if isinstance(value, list):
        return [shape(item) for item in value]
    return "" if name in ("content", "text", "output", "command") and isinstance(value, str) else value
