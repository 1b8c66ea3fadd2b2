"""What both pages share: one file, whose own policy lets it load nothing and run only our script.

Users' text reaches a page in two ways only: through Jinja's escaping, and as JSON that the
script puts into text nodes.
"""

import base64
import hashlib
from importlib import resources
from itertools import accumulate
from typing import Any

import jinja2

from agent_otel.runs.timing import TimeSplit
from agent_otel.version import __version__
from agent_otel.views.turn import time_shares


def render(name: str, data: object, **context: object) -> str:
    """Fill static/NAME.html, with the style and script of that name and `data` for the script."""

    web = resources.files(__package__) / "static"

    def read(file: str) -> str:
        return (web / file).read_text("utf-8")

    style, script = (read(f"base.{kind}") + read(f"{name}.{kind}") for kind in ("css", "js"))
    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(read),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    policy = (
        f"default-src 'none'; style-src '{_digest(style)}'; script-src '{_digest(script)}';"
        " img-src data:; base-uri 'none'; form-action 'none'"
    )
    return environment.get_template(f"{name}.html").render(
        style=style, script=script, policy=policy, data=data, version=__version__, **context
    )


def time_bar(split: TimeSplit) -> list[dict[str, Any]]:
    """The parts of a stacked bar that is 100 wide."""
    parts = time_shares(split)
    lefts = accumulate((100 * share for _, share in parts), initial=0.0)
    return [
        {"text": piece.text, "group": piece.tone, "left": left, "width": 100 * share}
        for (piece, share), left in zip(parts, lefts, strict=False)
    ]


def _digest(text: str) -> str:
    return "sha256-" + base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()
