import pytest

from elision.rollout.redaction import redact


@pytest.mark.parametrize(
    "value",
    [
        {"token": "hunter2"},
        {"options": [{"accessToken": "hunter2", "OPENAI_API_KEY": "hunter2"}]},
        {"auth": ["me", "hunter2"], "session_cookie": "hunter2", "headers": {"X-Pass": "hunter2"}},
        {"dsn": "host=db password=hunter2 user=me", "odbc": "Server=db;Pwd='a hunter2';"},
        {"env_vars": {"DATABASE": "hunter2"}},
        {"pip": ["--index-url https://me:hunter2@index.example/simple"]},
        "no answer at https://search.example/v1?n=3&api_key=hunter2&x=1: refused",
    ],
)
def test_a_secret_is_hidden(value):
    assert "hunter2" not in str(redact(value))
    assert redact(redact(value)) == redact(value)


def test_the_rest_is_kept():
    value = {
        "max_tokens": 3,
        "monkey": "a",
        "author": "a",
        "pip": ["git+https://git.example/a/b@v1?n=3"],
        "x": None,
    }
    assert redact(value) == value
