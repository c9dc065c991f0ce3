"""`elision serve` in front of a provider, on real Ray Serve, with real clients and agents."""

import asyncio
import contextlib
import http.client
import json
import os
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from pathlib import Path

import anthropic
import openai
import psutil
import pytest
from aiohttp import web

from elision.rollout.dialogue import Call, Said
from elision.rollout.diet.steps import NOTE
from tests import histories
from tests.provider import Provider, greet, reflecting, reply
from tests.system.command import elision
from tests.system.gateway import TOKEN, call, serving

KEY = "provider-key-9d4"
MARKER = {"type": "ephemeral"}


@pytest.fixture(scope="module")
def gateway():
    with pytest.MonkeyPatch.context() as patch, Provider() as provider:
        patch.setenv("ELISION_TOKEN", TOKEN)
        settings = f"gateway.upstream={provider.url}", "gateway.min_replicas=2", "gateway.max_request_mb=1"
        with serving(*settings) as command:
            patch.undo()
            command.provider, command.base = provider, f"{command.url}/t/{TOKEN}"
            yield command


@pytest.fixture
def provider(gateway):
    gateway.provider.handle = greet
    gateway.provider.seen.clear()
    return gateway.provider


def replicas(command):
    found = []
    for process in command.processes():
        with contextlib.suppress(psutil.Error):
            found += [process] * ("ServeReplica" in " ".join(process.cmdline()))
    return found


@pytest.mark.parametrize("stream", [False, True])
def test_the_openai_client(gateway, provider, stream):
    client = openai.OpenAI(base_url=f"{gateway.base}/v1", api_key=KEY)
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    messages, items = [*histories.chat(30), {"role": "user", "content": [image]}], histories.responses(30)
    asked = {"model": "m", "extra_body": {"novel": {"big": 10**30}}}
    if stream:
        with client.chat.completions.stream(messages=messages, **asked) as events:
            completion = events.get_final_completion()
        with client.responses.stream(input=items, **asked) as events:
            response = events.get_final_response()
    else:
        completion = client.chat.completions.create(messages=messages, **asked)
        response = client.responses.create(input=items, **asked)
    assert completion.choices[0].message.content == response.output_text == "hello"
    for seen, name, sent in zip(provider.seen, ("messages", "input"), (messages, items), strict=True):
        assert histories.shape(seen.body[name]) == histories.shape(sent)
        assert len(seen.data) < 0.6 * len(json.dumps(sent))
        assert (seen.body["novel"], seen.headers["authorization"]) == ({"big": 10**30}, f"Bearer {KEY}")
    assert [seen.path for seen in provider.seen] == ["/v1/chat/completions", "/v1/responses"]


def test_the_anthropic_client_keeps_its_markers_and_gets_ours(gateway, provider):
    client = anthropic.Anthropic(
        base_url=gateway.url, api_key=KEY, default_headers={"x-elision-token": TOKEN}
    )
    messages = histories.anthropic(30)
    messages[-1]["content"][0]["cache_control"] = MARKER
    asked = {"model": "m", "max_tokens": 9, "messages": messages}
    raw = client.messages.with_raw_response.create(**asked, extra_query={"beta": "true"})
    with client.messages.stream(**asked) as events:
        assert events.get_final_text() == raw.parse().content[0].text == "hello"
    seen = provider.seen[0]
    assert seen.path == "/v1/messages?beta=true"
    assert client.auth_headers.items() <= {(n, seen.headers.get(n)) for n in client.auth_headers}
    assert TOKEN not in repr(seen)
    assert (seen.body["messages"][-1], seen.data.count(b"cache_control")) == (messages[-1], 3)
    assert raw.headers["x-ratelimit-remaining"] == "7"
    assert int(raw.headers["x-elision-sent-tokens"]) < 0.6 * int(raw.headers["x-elision-input-tokens"])


def test_a_cache_that_is_read_only_at_markers_still_gives_a_smaller_bill(gateway, provider):
    def bill(requests):
        written, total = set(), 0
        for messages in requests:
            blocks = [
                b
                for m in messages
                for b in ([{"text": m["content"]}] if isinstance(m["content"], str) else m["content"])
            ]
            texts = [json.dumps(b.get("text") or b.get("input") or b["content"]) for b in blocks]
            marks = [at + 1 for at, block in enumerate(blocks) if "cache_control" in block]
            looked = ("".join(texts[:end]) for mark in marks for end in range(max(mark - 20, 0), mark + 1))
            cached = max((len(prefix) for prefix in looked if prefix in written), default=0)
            written.update("".join(texts[:mark]) for mark in marks)
            total += 0.1 * cached + 1.25 * (sum(map(len, texts)) - cached)
        return total

    asked = [histories.anthropic(steps) for steps in range(61)]
    for messages in asked:
        task = {"type": "text", "text": "A long task. " * 4000}
        messages[0] = {"role": "user", "content": [task]}
        messages[-1]["content"][0]["cache_control"] = MARKER
        call(f"{gateway.base}/v1/messages", {"messages": messages})
    sent = [seen.body["messages"] for seen in provider.seen]
    assert bill(sent) < 0.8 * bill(asked)


def test_the_same_history_gives_the_same_bytes_whatever_a_replica_has_seen(gateway, provider):
    for steps in (40, *range(15, 41), *[40] * 8):
        call(f"{gateway.base}/v1/chat/completions", {"messages": histories.chat(steps)})
    assert len({seen.data for seen in (provider.seen[0], *provider.seen[-9:])}) == 1
    assert len(replicas(gateway)) == 2


def test_what_needs_no_edit_or_cannot_be_read_goes_through_byte_for_byte(gateway, provider):
    odd = json.dumps({"messages": [*histories.chat(30), {"role": "assistant", "tool_calls": 7}]}).encode()
    for data in (b'{ "messages" : [{"role":"user","content":"\\u00e9"}], "x": 1.10 }', odd):
        assert call(f"{gateway.base}/v1/chat/completions", data)[0] == 200
        assert provider.seen[-1].data == data
    gateway.until(lambda: json.loads(call(f"{gateway.base}/savings")[2])["failed_reductions"] == 1, 10)


def test_errors_other_paths_and_cookies_are_the_providers_own(gateway, provider):
    async def limited(request, body):
        return web.Response(status=429, text="slow down", headers={"retry-after": "3", "set-cookie": "a=b"})

    provider.handle = limited
    for _ in range(6):
        status, headers, data = call(f"{gateway.base}/v1/models/a%2Fb?limit=2")
        assert (status, headers["retry-after"], data) == (429, "3", b"slow down")
    assert {(seen.path, seen.headers.get("cookie")) for seen in provider.seen} == {
        ("/v1/models/a%2Fb?limit=2", None)
    }


def test_a_signed_history_that_the_provider_refuses_is_sent_again_as_it_came(gateway, provider):
    async def strict(request, body):
        return web.Response(status=400) if NOTE in json.dumps(body) else await greet(request, body)

    provider.handle, messages = strict, histories.anthropic(30, thinks={29})
    assert call(f"{gateway.base}/v1/messages", {"messages": messages})[0] == 200
    assert [seen.body["messages"] == messages for seen in provider.seen] == [False, True]


@pytest.mark.parametrize("streaming", [False, True])
def test_the_first_token_is_not_held_back_and_a_client_that_leaves_cancels_the_call(
    gateway, provider, streaming
):
    cancelled = threading.Event()

    async def endless(request, body):
        if streaming:
            await (response := web.StreamResponse()).prepare(request)
            await response.write(b"first\n")
        try:
            await asyncio.sleep(600)
        finally:
            cancelled.set()

    provider.handle = endless
    with contextlib.closing(
        http.client.HTTPConnection(gateway.url.removeprefix("http://"), timeout=30)
    ) as client:
        client.request("POST", f"/t/{TOKEN}/v1/responses", b'{"input": "Hi."}')
        if streaming:
            with client.getresponse() as response:
                assert response.readline() == b"first\n"
        gateway.until(lambda: provider.seen)
    assert cancelled.wait(10)


def test_a_stream_that_breaks_off_is_an_error_for_the_client(gateway, provider):
    async def breaking(request, body):
        await (response := web.StreamResponse(headers={"content-type": "text/event-stream"})).prepare(request)
        await response.write(b": begun\n\n")
        request.transport.close()
        return response

    provider.handle = breaking
    with pytest.raises(openai.APIError, match="upstream failed"):
        list(
            openai.OpenAI(base_url=gateway.base, api_key=KEY).chat.completions.create(
                model="m", messages=[], stream=True
            )
        )


@pytest.mark.parametrize("path", ["chat/completions", "responses", "messages"])
def test_a_bad_request_gets_its_apis_own_error(gateway, provider, path):
    for base, data, headers, expected in [
        (gateway.base, b"{", {}, 400),
        (gateway.base, b"[" * 500_000, {}, 400),
        (gateway.base, b'{"messages": 3, "input": 3}', {}, 400),
        (gateway.base, b" " * 1_500_000, {}, 413),
        (gateway.url, b"{}", {"authorization": f"Bearer {TOKEN}"}, 401),
        (f"{gateway.url}/t/wrong", b"{}", {}, 401),
    ]:
        status, _, answer = call(f"{base}/v1/{path}", data, headers)
        assert status == expected
        assert set(json.loads(answer)) == (
            {"type", "error", "request_id"} if path == "messages" else {"error"}
        )
    assert not provider.seen


def scripted(tool, last):
    """A model that runs a noisy command twenty times."""
    turns = count()

    async def handle(request, body):
        noisy = Call(tool, {"command": f"seq -f 'test_case_%g PASSED' {100 + (turn := next(turns))}"})
        return reply(request, body, Said("On.", (noisy if turn < 20 else last,)))

    return handle


def installed(variable):
    return os.environ.get(variable) or pytest.skip(f"needs {variable} to name that agent's command")


def run_agent(provider, folder, *command, **variables):
    variables = os.environ | variables | {"HOME": str(folder)}
    ran = subprocess.run(
        command, cwd=folder, env=variables, input="", capture_output=True, text=True, timeout=300
    )
    assert (ran.returncode, len(provider.seen)) == (0, 21), ran.stdout[-3000:] + ran.stderr[-3000:]
    kept = [f"test_case_{n} PASSED".encode() in provider.seen[-1].data for n in (100, 119)]
    assert (kept, provider.seen[-1].data.count(b"test_case_50 ") < 10) == ([True, True], True)


def test_mini_swe_agent(gateway, provider, tmp_path):
    provider.handle = scripted(
        "bash", Call("bash", {"command": "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"})
    )
    run_agent(
        provider,
        tmp_path,
        *(
            installed("ELISION_TEST_MINI_SWE_AGENT"),
            "-m",
            "openai/gpt-4o",
            "-t",
            "Count.",
            "-y",
            "--exit-immediately",
        ),
        OPENAI_BASE_URL=f"{gateway.base}/v1",
        OPENAI_API_KEY=KEY,
        MSWEA_CONFIGURED="1",
        LITELLM_LOCAL_MODEL_COST_MAP="True",
    )


@pytest.mark.parametrize(("kind", "version"), [("openai", "/v1"), ("anthropic", ""), ("openrouter", "/v1")])
def test_trae_agent(gateway, provider, tmp_path, kind, version):
    provider.handle = scripted("bash", Call("task_done", {}))
    sampling = {"max_tokens": 99, "temperature": 0.5, "top_p": 1, "top_k": 0, "max_retries": 0}
    agent = {"enable_lakeview": False, "model": "m", "max_steps": 30, "tools": ["bash", "task_done"]}
    config = {
        "agents": {"trae_agent": agent},
        "model_providers": {kind: {"api_key": KEY, "provider": kind, "base_url": gateway.base + version}},
        "models": {"m": {"model_provider": kind, "model": "m", "parallel_tool_calls": False, **sampling}},
    }
    (tmp_path / "trae_config.yaml").write_text(json.dumps(config))
    run_agent(provider, tmp_path, installed("ELISION_TEST_TRAE_AGENT"), "run", "Count.")


def test_it_listens_on_loopback_adds_up_its_savings_and_logs_no_secret(gateway, provider):
    call(f"{gateway.base}/v1/chat/completions", {"messages": histories.chat(30)}, {"authorization": KEY})
    gateway.until(lambda: json.loads(call(f"{gateway.base}/savings")[2])["saved_cost"] > 0, 10)
    processes = gateway.processes()
    addresses = {c.laddr.ip for p in processes for c in p.net_connections() if c.status == psutil.CONN_LISTEN}
    assert addresses <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
    [logs] = {
        Path(f.path).parent for p in processes for f in p.open_files() if f.path.endswith("/raylet.out")
    }
    written = [
        gateway.log(),
        *(file.read_text(errors="replace") for file in logs.rglob("*") if file.is_file()),
    ]
    assert not [text for text in written if KEY in text or TOKEN in text]


def test_replicas_are_added_under_load_and_share_a_reflectors_outcomes():
    lengths, release = count(1), threading.Event()

    async def waiting(request, body):
        while "wait" in body and not release.is_set():
            await asyncio.sleep(0.05)
        return await greet(request, body)

    fickle = reflecting(lambda text: "\n".join(text.split("\n")[: next(lengths)]))
    with Provider(waiting) as provider, Provider(fickle) as reflector, ThreadPoolExecutor(8) as threads:
        scaling = "gateway.requests_per_replica=2", "gateway.max_replicas=2", "gateway.scale_seconds=2"
        paper = "diet.reducer=paper", f"diet.reflector.url={reflector.url}", "diet.reflector.model=small"
        with serving(f"gateway.upstream={provider.url}", *scaling, *paper) as gateway:
            url = f"{gateway.url}/v1/chat/completions"
            assert call(url, {"messages": []}, {"origin": "https://example.com"})[0] == 403
            held = [threads.submit(call, url, {"messages": [], "wait": 1}, (), 200) for _ in range(6)]
            port = int(gateway.url.rpartition(":")[2])
            gateway.until(
                lambda: (
                    sum(any(c.laddr.port == port for c in p.net_connections()) for p in replicas(gateway))
                    == 2
                ),
                120,
            )
            release.set()
            assert [answer.result()[0] for answer in held] == [200] * 6
            for key in [*"a" * 12, "b"]:
                call(url, {"messages": histories.chat(9)}, {"authorization": key})
            time.sleep(0.5)
    assert len({seen.data for seen in provider.seen[6:-1]}) == 1
    assert provider.seen[-1].data != provider.seen[-2].data
    assert json.loads(gateway.stdout)["reflections"] == len(reflector.seen) == 2 * 7


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "nothing to serve"),
        (["gateway.upstream=api.example.com"], "must begin with http"),
        (["gateway.upstream=http://127.0.0.1:9", "gateway.host=0.0.0.0"], "needs a token"),
    ],
)
def test_mistakes(arguments, cause):
    assert cause in elision("serve", *arguments, code=2).stderr
