"""Tells content from structure in what other programs wrote.

Nobody can list every key that holds a prompt, so text is content unless its key is known to hold
a label and its value looks like one. Numbers and booleans are structure unless they are part of a
message or of a call's arguments.
"""

import fnmatch
import functools
import re
from collections.abc import Collection, Mapping
from typing import Any, Literal

from agent_otel import conventions as names
from agent_otel.privacy import label_keys, users
from agent_otel.privacy.cleaner import NAME_LENGTH, Cleaner
from agent_otel.privacy.labels import EMAIL, is_label, is_name
from agent_otel.privacy.policy import ContentPolicy
from agent_otel.privacy.scrub import MASK, names_a_secret

# Where text that is no attribute goes when it is kept as content.
STATUS_MESSAGE = "otel.status_description"
LOG_BODY = "body"
SPAN_NAME = "span.name"
EVENT_NAME = "message"

_PART_OF_CONTENT = re.compile(
    r"^(?:gen_ai\.(?:prompt|completion)\.(?:\d|variables)|gen_ai\.(?:input|output)\.messages"
    r"|llm\.(?:input_messages|output_messages|prompts|prompt_template\.variables|tools)"
    r"|llm\.request\.functions|(?:retrieval|reranker)\.\w*documents|embedding\.embeddings"
    r"|http\.(?:request|response)\.header|rpc\.\w+\.(?:\w+\.)?metadata|db\.\w+\.parameter"
    r"|process\.environment_variable|(?:input|output|message|metadata)\.)"
    r"|(?:^|[._])(?:arguments?|args|kwargs|parameters|params|tool_input|tool_output)(?:\.|$)"
)
_ORIGIN = re.compile(
    r"([a-z][a-z0-9+]{0,15}://)(?:[^/?#]*@)?([\w.:\[\]-]{1,255})(?:[/?#]|$)", re.ASCII
)
_is_number = re.compile(r"-?\d{1,19}(\.\d{1,19})?|(?i:true|false)").fullmatch
# Some programs send their numbers as text.
_COUNTS = re.compile(r"(?:^|[._])(?:tokens|count|length|ms|cost|usd)$|^llm\.token_count\.")
_Role = Literal["kept", "ours", "label", "name", "url", "count", "unknown", "content"]


class Classifier:
    """`labels` are more keys that are known to hold one."""

    def __init__(self, policy: ContentPolicy, clean: Cleaner, labels: Collection[str] = ()) -> None:
        self._policy, self._clean = policy, clean
        self._labels = label_keys.REGISTRY | label_keys.DIALECTS | set(labels)
        self._role = functools.lru_cache(maxsize=4096)(self._role_of)

    def split(
        self, attributes: Mapping[Any, Any] | None, *, own: bool = False
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        """Return the structure, scrubbed and safe to store, and the content, for `kept`.

        `own` is for a span that this library wrote, whose labels the harness chose.
        """
        structure: dict[str, Any] = {}
        content: dict[str, Any] = {}
        clean = self._clean
        if attributes and self._policy.hash_user_ids:
            attributes = users.hashed(attributes, clean)
        for given, value in (attributes or {}).items():
            if value is None:
                continue
            key, role = self._role(given if type(given) is str else clean.name(given))
            if role == "url" and isinstance(value, str):
                if origin := _ORIGIN.match(value):
                    structure[key] = clean.name(origin[1] + origin[2])
                if structure.get(key) != value:
                    content[key] = value
            elif role == "kept" or (own and role == "ours") or _is_structure(value, role, own):
                structure[key] = clean.attribute(value, key)
            else:
                content[key] = value
        return structure, content

    def kept(self, content: Mapping[str, Any]) -> dict[str, Any]:
        """What the switch allows of `content`, capped and with secrets masked."""
        return {
            self._clean.name(key): MASK if names_a_secret(key) else self._clean.content(value)
            for key, value in self._policy.kept(content).items()
        }

    def label(self, text: str | None, own: bool = False) -> str | None:
        """`text`, scrubbed, if it looks like a label."""
        return self._clean.name(text) if text and _is_structure(text, "label", own) else None

    def name(
        self, text: str, most_words: int = 3, attributes: Mapping[str, Any] | None = None
    ) -> str | None:
        """`text`, scrubbed, if it looks like a name. It may hold the route in `attributes`."""
        words = text
        if attributes and "/" in text:
            routes = [attributes.get(key) for key in label_keys.ROUTES]
            words = " ".join("/" if word in routes else word for word in text.split(" "))
        fits = len(text) <= NAME_LENGTH and is_name(words, most_words)
        return self._clean.name(text) if fits else None

    def scope(self, name: str, version: str | None) -> tuple[str, str]:
        """The name and version of the library that made a span."""
        return self.name(name) or "", self.label(version) or ""

    def event(
        self, name: str, attributes: Mapping[Any, Any] | None, *, own: bool = False
    ) -> tuple[str, dict[str, Any], dict[str, Any]]:
        """The name, structure and content of a span's event or a log record."""
        structure, content = self.split(attributes, own=own)
        # A logging bridge makes each message the name of an event.
        if kept := self.label(name, own=True) if own else self.name(name, 2):
            return kept, structure, content
        return "log", structure, {**content, EVENT_NAME: name}

    def _role_of(self, key: str) -> tuple[str, _Role]:
        """The key as it may be stored, and what it holds."""
        role: _Role = "unknown"
        if any(fnmatch.fnmatchcase(key, kept) for kept in self._policy.keep_attributes):
            role = "kept"
        elif key in self._labels:
            role = "name" if key in label_keys.NAMES else "label"
        elif key in label_keys.URLS:
            role = "url"
        elif key.startswith("agent_otel.") and key != names.PROMPT_TEXT:
            role = "ours"
        elif _PART_OF_CONTENT.search(words := re.sub(r"(?<=[a-z])(?=[A-Z])", "_", key).lower()):
            role = "content"
        elif _COUNTS.search(words):
            role = "count"
        if role in ("unknown", "count") and not is_label(key):
            role = "content"
        return self._clean.name(key), role


def _is_structure(value: object, role: _Role, own: bool) -> bool:
    if isinstance(value, int | float):
        return role != "content"
    if role in ("unknown", "content", "url"):
        return False
    if not isinstance(value, str):
        return isinstance(value, list | tuple) and all(
            not isinstance(item, list | tuple) and _is_structure(item, role, own) for item in value
        )
    if role == "count":
        return _is_number(value) is not None
    if own:
        short = len(value) <= NAME_LENGTH and value.count(" ") < 8 and "\n" not in value
        return short and not ("@" in value and EMAIL.search(value))
    if value.startswith('["') and value.endswith('"]'):  # Some backends store a list as JSON.
        return all(map(is_label, re.split('", ?"', value[2:-2]))) and len(value) <= NAME_LENGTH * 8
    return len(value) <= NAME_LENGTH and is_name(value) if role == "name" else is_label(value)


def without_addresses(text: str) -> str:
    """Text that a harness chose, less a URL's query or an e-mail address that has got into it."""
    text = re.sub(r"\?[^\s=]{0,64}=\S*", "", text)
    return " ".join(
        MASK if "@" in word and EMAIL.search(word) else word for word in text.split(" ")
    )
