"""Masks secrets in text by their shape.

This is a net for well-known credentials, not a guarantee: a secret that looks like an ordinary
word passes. That is why content is off by default. Every pattern runs in linear time.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Sequence

MASK = "[redacted]"

_SECRET_WORDS = (
    r"pass(?:word|wd|phrase)|secret|credentials?|cookie|authorization|signature"
    r"|(?:api|access|private|secret|account|signing|license)[ _-]?key|token"
)
_TOKENS = (
    r"-----BEGIN [A-Z ]{0,30}PRIVATE KEY[A-Z ]{0,10}-----[\s\S]*?(?:-----END [A-Z ]{1,50}-----|\Z)",
    # A key follows an escape, as in "\nsk-..." or "%3Dsk-...", as readily as a space.
    r"(?:(?<![A-Za-z0-9])|(?<=\\[nrt])|(?<=%[0-9A-F]{2}))(?:"
    r"(?:sk|pk|rk|xai|gsk|pplx|r8)[-_](?=[\w-]{0,60}[0-9A-Z]|ant-|proj-|live_|test_)[\w-]{16,}"
    r"|(?:gh[pousr]|hf|npm|whsec)_[A-Za-z0-9]{20,}"
    r"|(?:github_pat_|glpat-|pypi-Ag|pylf_|lsv2_|ya29\.|dop_v1_|SG\.)[\w.-]{16,}"
    r"|(?:xox[abeprs]|xapp)-[A-Za-z0-9-]{10,}"
    r"|(?:AKIA|ASIA)[A-Z0-9]{16}"
    r"|AIza[\w-]{30,}"
    r"|(?<![_-])eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*"
    r")",
)
# The first group is kept, as it says what was masked.
_LABELLED = (
    r"(://[^\s:/@]{0,256}:)[^\s/]{1,512}(?=@)",
    r"(://)[^\s:/@]{16,512}(?=@)",
    r"(hooks\.slack\.com/services/)[\w/]+",
    r"(\b[Bb]earer[ \t]{1,4})(?=[a-z]{0,20}[A-Z0-9._~+/=-]\S)[\w.~+/=-]{8,}",
    r"([?&](?:key|sig|auth|code)=)[^\s&\"']+",
    r"(\s(?:-u|--user)[ =][^\s:]{1,128}:)\S+",
    rf"(?i)(--[a-z-]{{0,30}}(?:{_SECRET_WORDS})[ \t]{{1,4}})(?!-)\S+",
    rf"(?i)((?:{_SECRET_WORDS}|pwd)\\{{0,8}}[\"']?[ \t]{{0,4}}[:=][ \t]{{0,4}}\\{{0,8}}[\"'])[^\"'\n]+",
    rf"(?i)((?:{_SECRET_WORDS}|pwd)\\{{0,8}}[\"']?[ \t]{{0,4}}[:=][ \t]{{0,4}}"
    r"(?:(?:basic|bearer|token)[ \t]{1,4})?)(?!\[redacted\]|\\{0,8}[\"'])[^\s&,;\"']+",
)
# Text with none of these cannot match. Names and ids rarely have one, so most processes never
# compile the patterns above.
_HINT = re.compile(
    r"[:=]|--|eyJ|AIza|A[KS]IA|earer|SG\.|ya29|xox|xapp|pypi-|slack"
    r"|(?:[spr]k|xai|pplx|r8|gh.|hf|npm|sec|pat|pylf|lsv2|v1)[-_]"
)


@functools.cache
def _patterns() -> tuple[tuple[re.Pattern[str], str], ...]:
    return (
        *((re.compile(pattern), MASK) for pattern in _TOKENS),
        *((re.compile(pattern), rf"\1{MASK}") for pattern in _LABELLED),
    )


@functools.lru_cache(maxsize=1024)
def names_a_secret(key: str) -> bool:
    """Whether a mapping key such as `api_key` marks its value as a credential."""
    return re.search(rf"(?i)(?:{_SECRET_WORDS}|(?<![a-z])(?:pwd|auth))$", key) is not None


def scrub(
    text: str,
    patterns: Sequence[re.Pattern[str]] = (),
    hook: Callable[[str], str] | None = None,
) -> str:
    """Mask known credential shapes, then the host's own `patterns`, then apply its `hook`."""
    if _HINT.search(text):
        for pattern, replacement in _patterns():
            text = pattern.sub(replacement, text)
    for pattern in patterns:
        text = pattern.sub(MASK, text)
    return hook(text) if hook else text
