import json
from copy import deepcopy
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from elision.rollout.diet import lines
from elision.rollout.diet.conversation import Conversation
from elision.rollout.diet.meter import Meter
from elision.rollout.diet.reducer import Reducer, Reduction
from elision.rollout.diet.steps import NOTE, Piece, Step, size
from elision.rollout.ledger import PRICES
from tests import histories

EAGER = Reducer(prices=PRICES["flat"])


def reduced(messages, reducer=EAGER, **options):
    conversation = Conversation(messages, **options)
    return conversation.write(reducer.reduce(conversation.steps).steps)


def calls(steps, reducer):
    state = Reduction()
    for count in range(1, len(steps) + 1):
        yield (state := reducer.reduce(steps[:count], since=state))


def outputs(*exchanges, tool="bash"):
    """What is left of these outputs, two steps later."""
    padded = [*exchanges, ("true", "ok"), ("true", "ok")]
    messages = histories.chat(len(padded), lambda number: padded[number - 1])
    for message in messages[2::2]:
        message["tool_calls"][0]["function"]["name"] = tool
    return [message["content"] for message in reduced(messages)[3:-4:2]]


@pytest.mark.parametrize("name", ["rules", "random", "delete"])
@pytest.mark.parametrize("form", histories.FORMS)
def test_only_old_texts_change(form, name):
    messages = histories.FORMS[form](30)
    before = deepcopy(messages)
    after = reduced(messages, Reducer(name))
    assert messages == before
    assert len(json.dumps(after)) < 0.8 * len(json.dumps(before))
    assert histories.shape(after) == histories.shape(before)
    assert (after[0], after[-4:]) == (before[0], before[-4:])
    assert all(a == b or NOTE in json.dumps(a) for a, b in zip(after, before, strict=True))


def test_the_papers_schedule_takes_the_step_two_back_if_it_saves_more_than_the_threshold():
    steps = [Step((Piece("output", "x" * 4 * tokens),)) for tokens in (900, 500, 600, 600, 900, 900)]
    shorter = {
        at: steps[at].rewritten(["y" * 4 * left]) for at, left in {1: 1, 2: 100, 3: 99, 4: 1, 5: 1}.items()
    }
    assert [step.tokens for step in Reducer("paper").reduce(steps, shorter).steps] == [
        900,
        500,
        600,
        99,
        900,
        900,
    ]


def test_random_keeps_about_a_quarter():
    step = Step((Piece("output", " ".join(map(str, range(5000)))),))
    assert 0.23 < Reducer("random").reduce([step] * 4).steps[1].tokens / step.tokens < 0.27


def test_the_default_edits_in_blocks_and_leaves_a_short_run_alone():
    steps = Conversation(histories.chat(60)).steps
    states = list(calls(steps, Reducer()))
    edits = [len(new.steps) for old, new in pairwise(states) if new.steps[:-1] != old.steps]
    assert 3 <= len(edits) <= 12
    assert edits[0] > 12
    assert edits == [len(state.steps) for state in states if state.recached]


def test_results_that_nothing_is_known_about_stay_unless_a_later_one_repeats_them():
    records = [json.dumps({"flight": n, "seats": list(range(40))}, indent=1) for n in range(2)]
    assert outputs(*(("a", record) for record in records), tool="search_flights") == records
    assert outputs(("a", records[0]), ("a", records[0]), tool="search_flights") == [NOTE, records[0]]


def test_a_test_run_keeps_its_failures_and_its_summary():
    [left] = outputs(histories.exchange(3))
    assert left == f"{NOTE}\nFAILED test_3: KeyError\n1 failed, 90 passed"


def test_output_inside_json_is_cut_like_any_other():
    [plain] = outputs(command_and_output := histories.exchange(3))
    [left] = outputs(("pytest", json.dumps({"returncode": 1, "output": command_and_output[1] + "\ud83d"})))
    assert json.loads(left.encode()) == {"returncode": 1, "output": plain + "\ud83d"}


@pytest.mark.parametrize(
    "said", ["The user doesn't want to go on:\n{}", "ok\n<system-reminder>\n{}</system-reminder>"]
)
def test_a_users_words_in_a_result_stay(said):
    result = said.format("Never push to the main branch.\n" * 40)
    assert outputs(("make", result), ("make", result)) == [result] * 2


def test_records_that_look_like_noise_or_like_each_other_stay():
    rows = "\n".join(f"unit {n}: status PASSED" for n in range(40))
    assert outputs(("a", rows), ("b", rows), tool="inspect") == [rows] * 2
    check = "if not user.is_authenticated:\n    raise PermissionError(user)"
    files = [f"def {name}(user):\n{check}\nreturn {name}_of(user)" for name in ("a", "b")]
    assert outputs((["sh", "-c", "cat a.py"], files[0]), ("cat b.py", files[1])) == files


def test_a_diff_keeps_its_changed_lines():
    body = [f"line_{n} = the_value_of({n})" for n in range(9)]
    diff = "\n".join(["@@ -1,9 +1,0 @@", *(f"-{line}" for line in body)])
    assert outputs(("git diff", diff), ("cat a.py.orig", "\n".join(body)))[0] == diff


def test_terminal_noise_goes():
    bar = "".join(f"\r\x1b[32m{n}%\x1b[0m" for n in range(101))
    assert outputs(("make", f"{bar}\ndone")) == ["100%\ndone"]


def test_a_view_that_a_later_one_replaces_keeps_only_what_differs():
    old = "\n".join(f"{n:>6}\tline_{n} = the_value_of({n})" for n in range(30))
    new = old.replace("the_value_of(7)", "fixed(7)")
    left = outputs(("cat -n a.py", old), ("cat -n a.py", new))
    assert left == [f"{NOTE}\n     7\tline_7 = the_value_of(7)\n[...]", new]


def test_a_long_view_keeps_its_outline_and_the_definition_in_focus():
    def definition(name):
        return "\n".join(
            [f"def {name}():", *(f"    x = {name} + {n} * (x - 1) // (x + 1)" for n in range(50))]
        )

    [left, _] = outputs(
        ("cat a.py", "\n".join(map(definition, ("alpha", "beta", "gamma")))), ("which beta", "")
    )
    assert left == f"def alpha():\n{NOTE}\n{definition('beta')}\ndef gamma():\n[...]"


@pytest.mark.parametrize("file", ["AGENTS.md", "TASK.txt"])
def test_prose_stays(file):
    guide = "\n".join(f"Always do the thing, for the {n}th time." for n in range(200))
    assert outputs((f"cat {file}", guide)) == [guide]


@pytest.mark.parametrize(("form", "changes"), [("{}", False), ("<returncode>0</returncode>\n{}", True)])
def test_the_users_role_is_cut_only_where_a_wrapper_shows_it_to_be_output(form, changes):
    exchange = [
        {"role": "assistant", "content": "Try this:\n```bash\npytest -v\n```"},
        {"role": "user", "content": form.format(histories.exchange(3)[1])},
    ]
    messages = [{"role": "user", "content": "Help."}, *exchange * 6]
    assert (reduced(messages) != messages) == changes


def test_what_comes_before_a_signature_is_never_edited_afterwards():
    messages = histories.anthropic(40, thinks={5, 20})
    conversation = Conversation(messages)
    sent = [conversation.write(state.steps) for state in calls(conversation.steps, EAGER)]
    for step in (5, 20):
        made_after = sent[step - 1]
        assert all(
            later[: len(made_after) + 1] == [*made_after, messages[len(made_after)]] for later in sent[step:]
        )
    assert NOTE in json.dumps(sent[-1][41:])
    always = histories.anthropic(40, thinks=range(99))
    assert reduced(always) == always
    unbound = reduced(always, signatures_bind=False)
    assert (unbound[1::2], unbound != always) == (always[1::2], True)


def test_a_reply_with_encrypted_reasoning_stays_and_its_result_may_shrink():
    items = histories.responses(12, reasons=range(99))
    changed = {new["type"] for old, new in zip(items, reduced(items), strict=True) if old != new}
    assert changed == {"function_call_output"}


LINE = st.sampled_from(
    ["", "def f():", '"""', "KeyError: x", "a PASSED", "12:\tx = y", NOTE, "\ud83d"]
) | st.text("ab_/. é", max_size=60)
COMMAND = st.sampled_from(["cat a.py", "grep x", "make", "cat a.md"])
EXCHANGES = st.lists(st.tuples(COMMAND, st.lists(LINE, max_size=25).map("\n".join)), min_size=4, max_size=26)


@given(EXCHANGES, st.data())
def test_the_rules_only_remove_lines_and_give_the_same_from_any_starting_point(exchanges, data):
    steps = Conversation(histories.chat(len(exchanges), lambda number: exchanges[number - 1])).steps
    whole = EAGER.reduce(steps)
    assert EAGER.reduce(steps, since=EAGER.reduce(steps[: data.draw(st.integers(1, len(steps)))])) == whole
    assert list(whole.steps[-2:]) == steps[-2:]
    for before, after in zip(steps, whole.steps, strict=True):
        for old, new in zip(before.pieces, after.pieces, strict=True):
            original = iter(old.text.split("\n"))
            assert all(line in original for line in new.text.split("\n") if not lines.is_note(line))
            assert old == new or any(map(lines.is_note, new.text.split("\n")))


def test_the_meter_agrees_with_a_bill_worked_by_hand():
    def step(*pieces):
        return Step(tuple(Piece(kind, text.ljust(4 * tokens)) for kind, text, tokens in pieces))

    line = "return the_long_expression(x)"
    steps = [
        step(("instruction", "fix_me", 100)),
        step(("call", "", 20), ("output", f"  7:  {line}", 50)),
        step(("call", "", 10), ("output", "", 30)),
        step(("call", f"fix_me {line} new_name", 12)),
    ]
    meter, cut = Meter(steps, PRICES["default"]), steps[1].rewritten([" " * 80, "x" * 20])
    for sent in (steps[:1], steps[:2], [steps[0], cut, steps[2]]):
        meter.call(sent)
    bill = (100 + 170) * 0.1 + 210 * 1.25 + 42 * 5
    assert meter.finish().metrics() == pytest.approx(
        {
            "logs": 1,
            "steps": 3,
            "rewritten_steps": 1,
            "keep": size([cut]) / 70,
            "input": (100 + 170 + 165) / (100 + 170 + 210),
            "cost": ((100 + 120) * 0.1 + (170 + 45) * 1.25 + 42 * 5) / bill,
            "reflector_cost": 0,
            "names": 1 / 3,
            "lines": 0,
        }
    )
