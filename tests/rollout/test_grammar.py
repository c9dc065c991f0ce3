import pytest
from hypothesis import given
from hypothesis import strategies as st

from elision.rollout.grammar import Reply, escape, parse, write

PIECES = ["<think>", "</think>", "<tool_call>", "</tool_call>", "<answer>", "</answer>", "<", ">",
          "_", "1", " ", "x", "<omit_tool_response_", "</tool_response_1>", "\n"]  # fmt: skip
markup = st.lists(st.sampled_from(PIECES)).map("".join)


@pytest.mark.parametrize(
    ("text", "reply"),
    [
        ("<think>a</think><tool_call>b</tool_call>", Reply("a", "b")),
        ("<think>\n\n</think>\n\n<answer> b </answer>\n", Reply("", "b", (), True)),
        ("<think></think><omit_tool_response_1_2_5><tool_call>b</tool_call>", Reply("", "b", (1, 2, 5))),
        (
            "<think></think><omit_tool_response_1></omit_tool_response_1> "
            "<omit_tool_response_3><answer></answer>",
            Reply("", "", (1, 3), True),
        ),
        (
            "<think><omit_tool_response_1></think><answer>b</answer>",
            Reply("<omit_tool_response_1>", "b", (), True),
        ),
        ("<think></think><tool_call><omit_tool_response_1></tool_call>", Reply("", "<omit_tool_response_1>")),
        (f"<think></think><omit_tool_response_{'9' * 5000}><tool_call>b</tool_call>", Reply("", "b")),
        ("<tool_call>b</tool_call>", None),
        ("<think>a</think>", None),
        ("<think></think>thinking out here<tool_call>b</tool_call>", None),
        ("<think></think><tool_call>a</tool_call><tool_call>b</tool_call>", None),
        ("<think></think><tool_call>a</answer>", None),
    ],
    ids=lambda value: str(value)[:40],
)
def test_parse(text, reply):
    assert parse(text) == reply


@given(markup, markup, st.lists(st.integers(0, 99)), st.booleans())
def test_no_text_inside_a_written_turn_changes_its_structure(thought, action, omit, is_answer):
    parsed = parse(write(Reply(thought, action, tuple(omit), is_answer)))
    assert parsed == Reply(escape(thought).strip(), escape(action).strip(), tuple(omit), is_answer)


@given(markup | st.text())
def test_only_text_that_opens_with_a_thought_parses(text):
    assert parse(text) is None or text.lstrip().startswith("<think>")


def test_escape_leaves_other_markup_alone():
    assert (
        escape("<b>a < b</b> <thinker> </tool_response_3>") == "<b>a < b</b> <thinker> &lt;/tool_response_3>"
    )
