"""The page itself: its markup, style, scripts and data in one file."""

import json
from base64 import b64encode
from hashlib import sha256
from pathlib import Path
from string import Template
from typing import Any

from plotly.offline import get_plotlyjs

_SCRIPTS = ("elements", "plots", "summary", "charts", "timeline", "viewer", "page")
_EAGER = "//# allFunctionsCalledOnLoad\n"
"""A hint to Chromium, which otherwise parses most of Plotly twice."""


def render(data: dict[str, Any], live: bool) -> str:
    """Its policy lets only these very scripts run, and only a live page call its own server."""
    plotly, script = _EAGER + get_plotlyjs(), "".join(_read(f"{name}.js") for name in _SCRIPTS)
    hashes = (f"'sha256-{b64encode(sha256(code.encode()).digest()).decode()}'" for code in (plotly, script))
    policy = (
        f"default-src 'none'; script-src {' '.join(hashes)}; style-src 'unsafe-inline'; img-src data: blob:; "
        f"base-uri 'none'; form-action 'none'{"; connect-src 'self'" * live}"
    )
    return Template(_read("page.html")).substitute(
        policy=policy, style=_read("page.css"), plotly=plotly, script=script, data=dump(data | {"live": live})
    )


def dump(data: Any) -> str:
    """JSON that a browser can parse, so without NaN, and that cannot end the element that holds it."""
    finite = json.loads(json.dumps(data), parse_constant=lambda _: None)
    return json.dumps(finite, separators=(",", ":")).replace("<", "\\u003c")


def _read(name: str) -> str:
    return Path(__file__).with_name(name).read_text(encoding="utf-8")
