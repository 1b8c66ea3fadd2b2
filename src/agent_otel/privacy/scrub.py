"""Masks secrets in text by their shape.

This is a net for well-known credentials, not a guarantee: a secret that looks like an ordinary
word passes. That is why content is off by default.

One pass finds the words that a secret or its label can begin with, and a rule is tried only
there. That is some twenty times faster than a search per rule, and most rules are never compiled.
"""

import functools
import re
from collections.abc import Callable, Sequence

MASK = "[redacted]"

_SECRET_WORDS = (
    r"pass(?:word|wd|phrase)|secret|credentials?|cookie|authorization|signature"
    r"|(?:api|access|private|secret|account|signing|license)[ _-]?key|token"
)
# A key follows an escape, as in "\nsk-...", "%3Dsk-..." or a terminal's colour, like a space.
_BEGINS = (
    r"(?:(?<![A-Za-z0-9])|(?<=\\[nrt])|(?<=%[0-9A-Fa-f]{2})|(?<=\\u[0-9A-Fa-f]{4})"
    r"|(?<=[\d\[]m)|(?<=\[K))"
)
_OVERLAP = 128
_LONGEST_LABEL = 64
_QUOTE = r"\\{0,8}[\"']"

# The lower-case words at which a rule is tried, and the rule. Its last group is what is masked.
_RULES = (
    (
        "-----begin",
        r"(-----BEGIN [A-Z ]{0,30}PRIVATE KEY[A-Z ]{0,10}-----"
        r"[\s\S]*?(?:-----END [A-Z ]*-----|\Z))",
    ),
    (
        "sk- sk_ pk- pk_ rk_ xai- gsk_ r8_",
        _BEGINS + r"(\w{2,4}[-_](?=[\w-]{0,60}[0-9A-Z]|ant-|proj-|live_|test_)[\w-]{16,})",
    ),
    ("pplx-", _BEGINS + r"(pplx-[A-Za-z0-9]{20,})"),  # Its models' names begin so too.
    ("ghp_ gho_ ghu_ ghs_ ghr_ hf_ npm_ whsec_", _BEGINS + r"([a-z]+_[A-Za-z0-9]{20,})"),
    (
        "github_pat_ glpat- pypi-ag pylf_ lsv2_ ya29. dop_v1_ xoxa- xoxb- xoxe- xoxp- xoxs- xapp-",
        _BEGINS + r"([\w.-]{16,})",
    ),
    (
        "akia asia aiza sg. eyj",
        _BEGINS + r"((?:AKIA|ASIA)[A-Z0-9]{16}|AIza[\w-]{30,}|SG\.[\w-]{16,}\.[\w-]{16,}"
        r"|(?<![_-])eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*)",
    ),
    (
        "://",
        r"://(?:[^\s:/@]{0,256}:([^\s/]{1,512})@|([^\s:/@]{16,512})@"
        r"|hooks\.slack\.com/services/([\w/]+))",
    ),
    ("bearer", r"[Bb]earer[ \t]{1,4}(?=[a-z]{0,20}[A-Z0-9._~+/=-]\S)([\w.~+/=-]{8,})"),
    ("mysql mariadb", r"\w{1,16} (?:[^\s;|&]{1,128} ){0,12}?-p([^\s;|&]+)"),
    ("key= sig= auth= code=", r"(?<=[?&])\w+=([^\s&\"']+)"),
    (
        "-u --",
        r"(?<!\S)(?:(?:-u|--user)[ =][^\s:]{1,128}:(\S+)"
        rf"|--(?i:[a-z-]{{0,30}}(?:{_SECRET_WORDS}))[ \t]{{1,4}}(?!-)(\S+))",
    ),
    (
        "pass pwd secret credential cookie authorization sign api access private account license "
        "token",
        rf"(?i)(?:{_SECRET_WORDS}|pwd)>([^<\n]{{1,512}})</"
        rf"|(?:{_SECRET_WORDS}|pwd)(?:{_QUOTE})?[ \t]{{0,4}}[:=][ \t]{{0,4}}"
        rf"(?:{_QUOTE}([^\"'\n]+?)\\{{0,8}}(?:[\"'\n]|\Z)"
        r"|(?:(?:basic|bearer|token)[ \t]{1,4})?([^\s&,;\"']+))",
    ),
)
_RULE_AT = {word.encode(): rule for words, rule in _RULES for word in words.split()}
_compiled = functools.cache(re.compile)


@functools.cache
def _beginnings() -> re.Pattern[bytes]:
    """All the words as one pattern, grouped by their first letter for speed."""
    endings: dict[bytes, list[bytes]] = {}
    for word in sorted(_RULE_AT, key=len, reverse=True):
        endings.setdefault(re.escape(word[:1]), []).append(re.escape(word[1:]))
    return re.compile(b"|".join(b"%s(?:%s)" % (a, b"|".join(b)) for a, b in endings.items()))


@functools.lru_cache(maxsize=1024)
def names_a_secret(key: str) -> bool:
    """Whether a mapping key such as `api_key` marks its value as a credential."""
    # A plural counts too, but `tokens` are what models use.
    ending = rf"(?:(?:{_SECRET_WORDS})(?:(?<!token)s)?|(?<![a-z])(?:pwd|auth))$"
    return _compiled(ending).search(key.lower()) is not None


def labels_next_item(item: str, *, in_pair: bool) -> bool:
    """Whether a credential follows, as after `--token` in a command or in a header's pair."""
    is_word = len(item) <= _LONGEST_LABEL and " " not in item
    return is_word and (in_pair or item.startswith("-")) and names_a_secret(item)


def scrub(
    text: str,
    patterns: Sequence[re.Pattern[str]] = (),
    hook: Callable[[str], str] | None = None,
) -> str:
    """Mask known credential shapes, then the host's own `patterns`, then apply its `hook`."""
    if found := _secrets_in(text):
        kept: list[str] = []
        copied = 0
        for begin, end in sorted(found):
            if begin > copied or not kept:
                kept += [text[copied:begin], MASK]
            copied = max(copied, end)
        text = "".join(kept) + text[copied:]
    for pattern in patterns:
        text = pattern.sub(MASK, text)
    return hook(text) if hook else text


def _secrets_in(text: str) -> list[tuple[int, int]]:
    """Where each secret begins and ends. They may overlap, and come in any order."""
    # One byte for each character, so that positions agree; `str.lower` can change the length.
    lowered = text.encode("ascii", "replace").lower()
    search = _beginnings().search
    found = []
    position = begin = end = 0
    while word := search(lowered, position):
        position = word.start() + 1
        # Inside a long secret, only one that begins near its end could run past it.
        if begin < position <= end - _OVERLAP:
            position = end - _OVERLAP
        elif secret := _compiled(_RULE_AT[word[0]]).match(text, word.start()):
            found.append(secret.span(secret.lastindex or 0))
            if found[-1][1] > end:
                begin, end = found[-1]
    return found
