"""The page in Chromium. `tests/system/test_train.py` also opens it on a real run."""

import math
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect

from elision.services import durable
from elision.services.dashboard import report
from elision.services.export import export
from tests import browser
from tests.environments import MARKUP
from tests.services.dashboard.conftest import LINK, STEPS
from tests.services.dashboard.pages import decoded, needs_chromium, serving
from tests.services.dashboard.runs import START, window, write_run
from tests.system.command import lines

pytestmark = needs_chromium


@pytest.fixture(scope="module")
def chromium():
    with browser.chromium() as started:
        yield started


def chart(page, title):
    return page.locator(".card", has=page.get_by_role("heading", name=title, exact=True)).locator(".plot")


def test_runs_stand_side_by_side_and_text_from_anywhere_stays_text(chromium, folder, tokenizer, tmp_path):
    foreign = LINK + MARKUP
    odd = window(2 * STEPS * 10, STEPS, 1) | {"stage": LINK, "seconds": 200}
    odd["roles"]["<a href=x>a</a>"] = {"size": 1, "doing": {foreign: 1}}
    durable.append_line(folder.activity, odd)
    lost = {"time": START + 50, "event": "lost", "role": foreign, "cause": f"{foreign}\n{foreign}"}
    durable.write_lines(
        folder.events, [lost, {"time": START + 90, "event": "scaled", "role": "generator", "size": 2}]
    )
    durable.append_line(folder.metrics, lines(folder.metrics)[-1] | {"step": STEPS + 1, "kl": math.nan})
    export(folder.path, episodes := tmp_path / "episodes.jsonl", None)
    stored = shutil.copytree(Path("tests/stored/run-1"), tmp_path / "<a href=x>stored")
    empty = write_run(tmp_path / "empty", tokenizer, [], "algorithm.mu=0.25")
    report.write([folder.path, stored, empty.path], out := tmp_path / "report.html")

    with browser.visit(chromium, out.as_uri(), color_scheme="dark") as page:
        assert page.locator("h1").all_inner_texts() == ["run", "<a href=x>stored", "empty"]
        assert "algorithm.mu\t0.5\t0.5\t0.25" in page.inner_text("#differences")
        assert "algorithm.clip" not in page.inner_text("#differences")
        assert f"{foreign}\tlost" in page.inner_text("#events")
        assert "size 2" in page.inner_text("#events")
        assert {"<a href=x>a</a>", LINK} <= set(page.locator("#timelines text").all_text_contents())
        chart(page, "KL").hover(position={"x": 60, "y": 60})
        expect(page.locator(".hoverlayer", has_text="<a href=x>stored: from the starting")).to_have_count(1)

        seen = browser.viewed(page)
        assert seen.pop("58-3") == []
        assert len(seen) == 3
        assert seen.items() <= decoded(folder.path, lines(episodes)).items()
        page.click("#group tbody tr")
        page.click("#turns tbody tr")
        page.keyboard.press("ArrowDown")
        assert page.text_content(".removed").startswith(MARKUP)
        browser.drawn(page)
        page.locator("#tree .bartext", has_text="3").click(force=True)
        expect(page.locator("#turn h3")).to_have_text("Turn 3 of episode 58-0")
        assert "<omitted_tool_response_1></omitted_tool_response_1>" in page.locator("mark").all_inner_texts()

        page.select_option("#run", "1")
        page.select_option("#source", "sft")
        export(stored, episodes, "sft")
        assert browser.viewed(page) == decoded(stored, lines(episodes))
        page.select_option("#run", "2")
        assert page.inner_text("#group") == "No episodes are stored so far."
        page.select_option("#env", LINK)
        browser.drawn(page)
        assert chart(page, "Reward").evaluate("plot => plot.data[0].name") == "run: task"


def test_the_policy_stops_a_script_and_a_request_that_got_into_the_page(chromium, original, tmp_path):
    report.write([original.path], out := tmp_path / "report.html")
    smuggled = "<script>ran=1</script><img src=beside.png>"
    out.write_text(out.read_text().replace("<main>", f"<main>{smuggled}", 1))
    with chromium.new_page() as page:
        page.add_init_script(
            "stopped = []; onsecuritypolicyviolation = (e) => stopped.push(e.effectiveDirective)"
        )
        page.goto(out.as_uri())
        assert page.evaluate("[window.ran, stopped.sort()]") == [None, ["img-src", "script-src-elem"]]


def test_the_dashboard_follows_a_run_and_keeps_the_readers_zoom_and_episode(
    chromium, folder, tokenizer, tmp_path
):
    young = write_run(tmp_path / "young", tokenizer, [], "algorithm.group_size=4")
    with (
        serving(young.path, env={"ELISION_TOKEN": "s3cret"}) as url,
        browser.visit(chromium, url.replace("$ELISION_TOKEN/", "s3cret")) as page,
    ):
        assert "no step yet" in page.inner_text("#health")
        shutil.rmtree(young.buffer)
        for name in ("buffer", "metrics.jsonl", "activity.jsonl"):
            (folder.path / name).replace(young.path / name)
        expect(page.locator("#turn h3")).to_have_text("Turn 3 of episode 58-0", timeout=30_000)

        page.fill("#step", "7")
        page.keyboard.press("Enter")
        page.click("#group tr:has-text('12-1')")
        page.click("#turns tbody tr")
        browser.drawn(page)
        reward, kl = chart(page, "Reward"), chart(page, "KL")
        start, end = {"x": 100, "y": 70}, {"x": 200, "y": 70}
        reward.drag_to(reward, source_position=start, target_position=end, steps=4, force=True)
        browser.drawn(page)
        shown = "plot => plot.layout.xaxis.range"
        first, last = zoom = reward.evaluate(shown)
        assert 1 < first < last < STEPS

        durable.append_line(young.metrics, lines(young.metrics)[-1] | {"step": STEPS + 1})
        expect(page.locator("#health")).to_contain_text(f"step 1 to {STEPS + 1}", timeout=30_000)
        browser.drawn(page)
        assert reward.evaluate("plot => plot.data[0].x.at(-1)") == STEPS + 1
        assert reward.evaluate(shown) == kl.evaluate(shown) == zoom
        assert page.inner_text("#turn h3") == "Turn 1 of episode 12-1"
        kl.dblclick(delay=20)
        expect(reward.locator(".xtick").last).to_have_text(str(STEPS))
