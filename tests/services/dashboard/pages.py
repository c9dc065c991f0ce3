"""What the tests of the report and of the dashboard share."""

import json
import re
import signal
from contextlib import contextmanager

import pytest
from tokenizers import Tokenizer

from elision.services.dashboard import report
from tests.browser import CHROMIUM
from tests.system.command import Command

needs_chromium = pytest.mark.skipif(not CHROMIUM, reason="there is no chromium on PATH")


@contextmanager
def serving(*arguments, env=None):
    with Command("dashboard", *arguments, "--port", 0, env={"ELISION_TOKEN": ""} | (env or {})) as command:
        command.until(lambda: "Ctrl-C" in command.log())
        yield re.search(r"http\S+", command.log())[0]
        command.process.send_signal(signal.SIGINT)
        command.finish()


def reported(out, *run_dirs):
    """What a report holds about each run."""
    report.write(run_dirs, out)
    return json.loads(re.search(r'"application/json">(.*?)</script>', out.read_text())[1])["runs"]


def decoded(run_dir, episodes):
    """Exported episodes as `browser.viewed` should find them."""
    tokenizer = Tokenizer.from_file(str(run_dir / "weights/0/tokenizer.json"))

    def texts(turn):
        ids = [turn["context_ids"], turn["sampled_ids"]]
        return [*tokenizer.decode_batch(ids, skip_special_tokens=False), turn["observation"]]

    return {episode["episode_id"]: list(map(texts, episode["turns"])) for episode in episodes}
