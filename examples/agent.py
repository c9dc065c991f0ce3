"""An agent that knows nothing of Elision but two URLs. It has a tool of its own, and scores itself.

elision train examples/agent.yaml &
python examples/agent.py http://127.0.0.1:8000
"""

import asyncio
import json
import random
import sys

from openai import APIConnectionError, APIStatusError, AsyncOpenAI

AT_ONCE = 32
PARAMETERS = {"type": "object", "properties": {"command": {"type": "string"}}}
TOOLS = [{"type": "function", "function": {"name": "act", "parameters": PARAMETERS}}]


async def solve(client, task):
    door = random.choice(["left", "right"])
    messages = [{"role": "user", "content": task}]
    for _ in range(3):
        reply = await client.chat.completions.create(model="any", messages=messages, tools=TOOLS)
        messages.append(message := reply.choices[0].message)
        if not message.tool_calls:
            return float(message.content.endswith(f"<answer>{door}</answer>"))
        for call in message.tool_calls:
            listens = json.loads(call.function.arguments)["command"] == "listen"
            result = f"The sound comes from the {door}" if listens else "Nothing happens."
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
    return 0.0


async def work(gateway):
    has_begun = False
    while True:
        try:
            episode = await gateway.post("/episodes", cast_to=object)
            has_begun = True
            if episode:  # or else none was free
                reward = await solve(gateway.with_options(base_url=episode["base_url"]), episode["task"])
                await gateway.post(episode["reward_url"], body={"reward": reward}, cast_to=object)
        except APIStatusError as error:  # such as 410: the run no longer needs this episode
            print(error, file=sys.stderr)
            await asyncio.sleep(1)
        except APIConnectionError:  # the gateway opens after the cold start, and closes with the run
            if has_begun:
                return
            await asyncio.sleep(1)


async def main(url):
    gateway = AsyncOpenAI(base_url=url, api_key="unused", max_retries=0)
    await asyncio.gather(*(work(gateway) for _ in range(AT_ONCE)))


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1]))
