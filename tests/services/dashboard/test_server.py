"""Whom the dashboard answers, and with what."""

import socket
from argparse import Namespace

import pytest
import urllib3

from elision.rollout.errors import UsageError
from elision.services.cli.pages import dashboard
from tests.certificates import write_certificate
from tests.services.dashboard.pages import serving


def test_without_a_token_it_answers_only_calls_to_loopback_and_outlives_a_broken_folder(folder):
    with serving(folder.path) as url:

        def get(path, method="GET", **headers):
            return urllib3.request(method, url + path, headers=headers, retries=False)

        assert url.startswith("http://127.0.0.1:")
        assert get("").headers["content-security-policy"] == "frame-ancestors 'none'"
        assert get("overview", host="rebound.example").status == 403
        assert get("overview", origin="https://other.example").status == 403
        assert get("overview", "POST").status == 405
        group = get("episodes?run=0&source=training&step=7&index=99").json()
        assert [episode["episode_id"] for episode in group["episodes"]] == ["13-0", "13-1", "13-2", "13-3"]
        for path, status in {
            "config.yaml": 404,
            "episodes?run=0&source=training&step=31&index=0": 404,
            "episodes?run=1&source=training&step=1&index=0": 404,
            "episodes?run=0&source=../buffer&index=0": 404,
            "episodes?run=0&source=rl&index=-1": 400,
            "episodes?run=0&source=training&index=0": 400,
        }.items():
            assert (path, get(path).status) == (path, status)
        aside = folder.path.rename(folder.path.with_name("aside"))
        while (answer := get("overview")).status == 200:
            pass
        assert (answer.status, b"not a run folder" in answer.data) == (503, True)
        aside.rename(folder.path)
        assert get("overview").json()["runs"][0]["name"] == "run"


def test_with_a_token_and_a_certificate_it_needs_the_token_and_never_prints_it(original, tmp_path):
    certificate, key = write_certificate(tmp_path)
    options = ("--certificate", certificate, "--key-file", key)
    with serving(original.path, *options, env={"ELISION_TOKEN": "s3cret"}) as url:
        root, _, rest = url.partition("/t/")
        assert (root.startswith("https://"), rest) == (True, "$ELISION_TOKEN/")
        with urllib3.PoolManager(ca_certs=str(certificate)) as pool:
            paths = ("/", "/overview", "/t/wrong/overview", "/t/s3cret", "/t/s3cret/overview")
            assert [pool.request("GET", root + path).status for path in paths] == [401, 401, 401, 200, 200]


def test_mistakes_are_refused_before_anything_is_served(original, monkeypatch):
    monkeypatch.delenv("ELISION_TOKEN", raising=False)
    usual = {
        "run_dirs": [original.path],
        "host": "127.0.0.1",
        "port": 0,
        "certificate": None,
        "key_file": None,
    }
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for change, message in (
            ({"host": "0.0.0.0"}, "needs a token"),
            ({"port": taken.getsockname()[1]}, "cannot listen"),
            ({"port": 70_000}, "from 0 to 65535"),
            ({"certificate": str(original.metrics)}, "not a PEM certificate"),
            ({"run_dirs": [original.buffer]}, "not a run folder"),
        ):
            with pytest.raises(UsageError, match=message):
                dashboard(Namespace(**usual | change))
