"""What `elision serve` adds to a call, beside the same call made straight to a local upstream.

python benchmarks/gateway.py --json
"""

import argparse
import asyncio
import json
import multiprocessing
import random
import socket
import subprocess
import sys
import time
from pathlib import Path
from statistics import median, quantiles

import aiohttp
from aiohttp import web

TOKENS, GROWTH, CONVERSATIONS = 100_000, 40, 5
STREAMS, CHUNKS, CHUNK_SECONDS, STREAM_TOKENS = 200, 100, 0.05, 10_000
SYLLABLES = ("re", "so", "lu", "ta", "mi", "con", "fig", "par", "se", "node", "val", "id", "ex", "port", "er")


def history(seed, tokens):
    """A coding agent's steps: file views, scripts and test runs."""
    rng = random.Random(seed)
    names = ["_".join("".join(rng.choices(SYLLABLES, k=2)) for _ in range(2)) for _ in range(600)]

    def lines(form, most):
        return "\n".join(form.format(*rng.sample(names, 3)) for _ in range(rng.randint(5, most)))

    messages, size = [{"role": "user", "content": f"Fix {lines('{} and {}', 20)}"}], 0
    while size < 4 * tokens:
        command, output = rng.choice(
            [
                (f"cat {rng.choice(names)}.py", lines("    {} = {}({})", 80)),
                (f"python - <<EOF\n{lines('print({}({}, {}))', 30)}\nEOF", lines("{}: {} is {}", 20)),
                ("pytest -v", lines("tests/{}.py::test_{} PASSED", 60) + "\n1 failed"),
            ]
        )
        function = {"name": "bash", "arguments": json.dumps({"command": command})}
        call = {"id": f"call_{len(messages)}", "type": "function", "function": function}
        messages.append({"role": "assistant", "content": "I look further.", "tool_calls": [call]})
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": output})
        size += len(command) + len(output)
    return messages


def upstream(port):
    async def complete(request):
        if b'"stream"' not in await request.read():
            return web.json_response({"choices": []})
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(request)
        start = time.monotonic()
        for number in range(1, CHUNKS + 1):
            await response.write(f"data: {time.monotonic()}\n\n".encode())
            await asyncio.sleep(start + number * CHUNK_SECONDS - time.monotonic())
        return response

    app = web.Application(client_max_size=1 << 26)
    app.router.add_post("/v1/chat/completions", complete)
    web.run_app(app, host="127.0.0.1", port=port, print=None, backlog=1024)


def body(messages, **more):
    return json.dumps({"model": "any", "messages": messages, **more}).encode()


def spread(seconds):
    return {"median_ms": 1000 * median(seconds), "p95_ms": 1000 * quantiles(seconds, n=20)[-1]}


async def latency(http, direct, gateway):
    """Each conversation arrives whole, and then grows by a step in each call."""
    first, later, sent = [], [], []
    for seed in range(CONVERSATIONS):
        messages, start = history(seed, 2 * TOKENS), len(history(seed, TOKENS))
        for step in range(GROWTH + 1):
            data, seconds = body(messages[: start + 2 * step]), []
            for url in (direct, gateway):
                began = time.perf_counter()
                async with http.post(url, data=data) as response:
                    await response.read()
                seconds.append(time.perf_counter() - began)
            (later if step else first).append(seconds[1] - seconds[0])
            counts = [int(response.headers[f"x-elision-{name}-tokens"]) for name in ("sent", "input")]
            sent.append(counts[0] / counts[1])
    return {"added": spread(later), "added_first_seen_ms": 1000 * median(first), "input": median(sent)}


async def streams(http, url, bodies):
    """They start over a second, and all are open for the next four."""

    async def stream(number, data):
        await asyncio.sleep(number / len(bodies))
        began, first, lags = time.monotonic(), None, []
        async with http.post(url, data=data) as response:
            async for line in response.content:
                if line.strip():
                    lags.append(time.monotonic() - float(line.removeprefix(b"data:")))
                    first = first or time.monotonic() - began
        assert len(lags) == CHUNKS
        return first, lags

    began = time.monotonic()
    results = await asyncio.gather(*(stream(*numbered) for numbered in enumerate(bodies)))
    return {
        "seconds": time.monotonic() - began,
        "first_token": spread([first for first, _ in results]),
        "token_lag": spread([lag for _, lags in results for lag in lags]),
    }


async def measure(direct, gateway):
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0), raise_for_status=True) as http:
        result = await latency(http, direct, gateway)
        histories = [history(100 + seed, STREAM_TOKENS) for seed in range(STREAMS)]
        for messages in histories:  # the call before
            async with http.post(gateway, data=body(messages[:-2])) as response:
                await response.read()
        bodies = [body(messages, stream=True) for messages in histories]
        sides = {"direct": direct, "gateway": gateway}
        return result | {"streams": {name: await streams(http, url, bodies) for name, url in sides.items()}}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", action="store_true")
    arguments, ports = parser.parse_args(), (free_port(), free_port())
    multiprocessing.Process(target=upstream, args=ports[:1], daemon=True).start()
    settings = [f"gateway.upstream=http://127.0.0.1:{ports[0]}", f"gateway.port={ports[1]}"]
    command = [Path(sys.executable).with_name("elision"), "serve", *settings]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as server:
        try:
            if not any(line.startswith("Serving") for line in server.stderr):
                sys.exit("the gateway did not start")
            result = asyncio.run(measure(*(f"http://127.0.0.1:{port}/v1/chat/completions" for port in ports)))
        finally:
            server.terminate()
    print(json.dumps(result, indent=None if arguments.json else 2))


if __name__ == "__main__":
    main()
