"""A served model outlasts its generator: behind `elision serve` with TLS, and as a Serve application."""

import json
import ssl
import time

import openai
import psutil
import pytest

from tests.certificates import write_certificate
from tests.provider import Provider, free_port
from tests.recovery.cluster import Cluster
from tests.system.command import ECHO, Command
from tests.system.gateway import TOKEN, call

ASKED = {
    "model": "m",
    "temperature": 0,
    "messages": [{"role": "user", "content": "The sign shows the word red"}],
}

# Prints how each port of a replica answers a call that has no token.
PROBE = """
import grpc, psutil
for c in psutil.Process(PID).net_connections():
    if c.status == "LISTEN":
        try:
            channel = grpc.insecure_channel(f"127.0.0.1:{c.laddr.port}")
            channel.unary_unary("/ray.serve.ASGIService/HandleRequest")(b"", timeout=5)
        except grpc.RpcError as error:
            print(error.code().name)
"""


def process(command, title):
    for found in command.processes():
        try:
            if title in " ".join(found.cmdline()):
                return found
        except psutil.Error:
            continue
    pytest.fail(f"there is no {title}")


def test_https_and_a_generator_that_is_replaced(model, tmp_path):
    (certificate, key), port = write_certificate(tmp_path), free_port()
    keys = (
        f"model.path={model}",
        f"gateway.port={port}",
        f"gateway.certificate={certificate}",
        f"gateway.key_file={key}",
    )
    with Command("serve", *ECHO, *keys) as command:
        command.until(lambda: f"Serving at https://127.0.0.1:{port}" in command.log())
        http = openai.DefaultHttpxClient(verify=ssl.create_default_context(cafile=certificate))
        client = openai.OpenAI(
            base_url=f"https://127.0.0.1:{port}/v1", api_key="a", http_client=http, max_retries=0
        )
        before = client.chat.completions.create(**ASKED).choices[0].message
        assert client.chat.completions.create(**ASKED | {"temperature": 1e-60}).choices[0].message == before
        process(command, "ray::GeneratorRole").kill()
        assert client.chat.completions.create(**ASKED).choices[0].message == before
        with pytest.raises(ConnectionError):
            call(f"http://127.0.0.1:{port}/v1/models")
        command.process.terminate()
        command.finish()
    assert "Replacing a role: generator 0 died" in command.stderr


def test_on_a_cluster_the_same_command_takes_over_from_one_that_was_killed():
    keys = "serve", f"gateway.port={(port := free_port())}"
    with Provider() as provider, Cluster() as cluster:
        cluster.start_head()
        with cluster.elision(*keys, f"gateway.upstream={provider.url}") as killed:
            killed.until(lambda: "Serving at" in killed.log())
            with cluster.elision(*keys, f"gateway.upstream={provider.url}") as second:
                second.finish(2)
            assert "Ray Serve already runs" in second.stderr
        with cluster.elision(*keys, f"gateway.upstream={provider.url}") as command:
            command.until(lambda: "Serving at" in command.log())
            assert call(f"http://127.0.0.1:{port}/v1/chat/completions", ASKED)[0] == 200


def test_the_application_needs_its_token_and_outlasts_its_keeper(model):
    port, overrides = free_port(), [*ECHO[1:], f"model.path={model}"]
    url, header = f"http://127.0.0.1:{port}/v1/chat/completions", {"x-elision-token": TOKEN}
    with Cluster(ELISION_TOKEN=TOKEN) as cluster:
        head = cluster.start_head()
        cluster.python(
            "from ray import serve\nfrom elision.services.gateway.application import build\n"
            f"serve.start(http_options={{'host': '127.0.0.1', 'port': {port}}})\n"
            f"serve.run(build({{'recipe': 'quickstart', 'overrides': {overrides}}}))"
        )
        assert call(url, ASKED)[0] == 401
        before = json.loads(call(url, ASKED, header)[2])["choices"]
        answers = cluster.python(f"PID = {process(head, 'KeptReplica').pid}{PROBE}").split()
        assert set(answers) == {
            "UNAUTHENTICATED",
            "UNIMPLEMENTED",
        }  # Serve's port, and that of every Ray worker
        process(head, ":Keeper").kill()
        time.sleep(1)
        head.until(
            lambda: (
                (reply := call(url, ASKED, header, 120))[0] == 200
                and json.loads(reply[2])["choices"] == before
            ),
            180,
            1,
        )
