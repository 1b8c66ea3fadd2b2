"""Tells content from structure in attributes that other programs wrote.

Nobody can list every key that holds a prompt, so text is content unless its key is known to
hold a label. Numbers and booleans are structure unless they are part of a message or of a
call's arguments. Structure is scrubbed here; content is returned as it came, for `scrubbed`.
"""

import functools
import re
from collections.abc import Collection, Mapping
from typing import Any, Literal

from agent_otel import conventions as names
from agent_otel.privacy.cleaner import Cleaner
from agent_otel.privacy.scrub import MASK, names_a_secret

# Where the text of a span's status and of a log's body go when they are kept as content.
STATUS_MESSAGE = "otel.status_description"
LOG_BODY = "body"

_OUR_CONTENT = frozenset({names.PROMPT_TEXT})
_CONTENT = re.compile(
    r"^(?:gen_ai\.(?:prompt|completion)\.(?:\d|variables)|gen_ai\.(?:input|output)\.messages"
    r"|llm\.(?:input_messages|output_messages|prompts|prompt_template\.variables|tools)"
    r"|llm\.request\.functions|(?:retrieval|reranker)\.\w*documents|embedding\.embeddings"
    r"|http\.(?:request|response)\.header|rpc\.\w+\.(?:\w+\.)?metadata|db\.\w+\.parameter"
    r"|process\.environment_variable|(?:input|output|message|metadata)\.(?!mime_type$))"
    r"|(?:^|[._])(?:arguments?|args|kwargs|parameters|params|tool_input|tool_output)(?:\.|$)"
    r"|^(?:end)?user[._](?:full_)?name$|(?:first|last|full|display|customer|file)[._]?name$"
)
_LABEL = re.compile(
    r"(?:^|[._])(?:ids?|uuid|name|namespace|type|kind|class|category|status|state|outcome"
    r"|version|model|provider|system|mode|level|severity|method|operation|op|phase|stage|source"
    r"|origin|originator|decision|trigger|effort|tier|speed|transport|protocol|scheme|flavor"
    r"|route|region|zone|env|environment|language|arch|platform|runtime|component|service"
    r"|role|unit|label|verdict|success|timestamp|sequence|attempt|policy|scope|ttl|hash"
    r"|tokens|count|length|size|bytes|ms|ns|usd|cost|port|lineno|stop_reason|finish_reasons?"
    r"|(?:status|exit|error)[._]code|(?:start|end)_time)$"
)
_HINT = re.compile(
    r"(?<![a-z])(?:prompt|completion|input|output|message|msg|text|content|body|quer(?:y|ie)"
    r"|statement|sql|command|cmd|result|response|request|instruction|description|reason|error"
    r"|stacktrace|exception|e?mail|path|file|cwd|dir|url|uri|question|answer|reply|summary|title"
    r"|value|data|payload|stdout|stderr|header|thought|reasoning|explanation|comment|note|goal"
    r"|task|backstory|document|chunk|delta|search|phone|address|arg|param|user)s?(?![a-z])"
)
_LABEL_KEYS = frozenset(
    {
        "code.file.path",
        "code.filepath",
        "code.function",
        "db.sql.table",
        "exception.escaped",
        "gen_ai.agent.tools",
        "http.host",
        "retry_of",
        "server.address",
        "target_agent",
        "url.template",
    }
)
_URL_KEYS = frozenset({"url.full", "url.path", "http.url", "http.target"})
_PRIVATE_IN_URL = re.compile(r"(?<=://)[^/]*@|[?#].*", re.DOTALL)
_EMAIL = re.compile(r"[\w.+-](?:@|%40)[\w-]{1,63}\.[\w.-]{0,190}[A-Za-z]{2}")
_LABEL_LENGTH = 256

_cleaner = Cleaner()


@functools.lru_cache(maxsize=4096)
def _role(key: str) -> Literal["ours", "content", "label", "url", "doubtful", "unknown"]:
    if key.startswith("agent_otel."):
        return "content" if key in _OUR_CONTENT else "ours"
    if key in _URL_KEYS:
        return "url"
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", key).lower()
    if _CONTENT.search(words):
        return "content"
    if key in _LABEL_KEYS or _LABEL.search(words):
        return "label"
    return "doubtful" if _HINT.search(words) else "unknown"


def _is_label(value: object) -> bool:
    """A key such as `status` may still hold a sentence, a document or an address."""
    if isinstance(value, str):
        return (
            len(value) <= _LABEL_LENGTH
            and value.count(" ") < 4
            and "\n" not in value
            and not value.startswith("{")
            and not ("@" in value and _EMAIL.search(value))
            and not ("://" in value and "?" in value)
        )
    if isinstance(value, list | tuple):
        return all(not isinstance(item, list | tuple) and _is_label(item) for item in value)
    return isinstance(value, int | float)


def split(
    attributes: Mapping[str, Any],
    cleaner: Cleaner = _cleaner,
    *,
    in_process: bool = False,
    labels: Collection[str] = (),
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the structure, scrubbed and safe to store, and the content, untouched.

    `in_process` is for attributes that the host's own code may have set, such as a team's name:
    a short value is then a label under any key that does not hint at content.
    `labels` are more keys that are known to hold one.
    """
    structure: dict[str, Any] = {}
    content: dict[str, Any] = {}
    for key, value in attributes.items():
        if value is None:
            continue
        role = "label" if key in labels else _role(key)
        if role == "content":
            content[key] = value
        elif role == "ours" and type(value) is str and len(value) <= _LABEL_LENGTH:
            structure[key] = MASK if names_a_secret(key) else cleaner.name(value)
        elif isinstance(value, (int, float)) or role == "ours":
            structure[key] = cleaner.attribute(value, key)
        elif role == "url" and isinstance(value, str):
            bare = _PRIVATE_IN_URL.sub("", value)
            if not _EMAIL.search(bare):
                structure[key] = cleaner.attribute(bare)
            if structure.get(key) != value:
                content[key] = value
        elif (role == "label" or (in_process and role == "unknown")) and _is_label(value):
            is_name = role == "label" and type(value) is str
            structure[key] = cleaner.name(value) if is_name else cleaner.attribute(value, key)
        else:
            content[key] = value
    return structure, content


def split_given(
    attributes: Mapping[str, Any] | None, cleaner: Cleaner
) -> tuple[dict[str, Any], dict[str, Any]]:
    """As `split`, for what code in this process sets on a span, whose keys may be anything."""
    named = {cleaner.name(key): value for key, value in (attributes or {}).items()}
    return split(named, cleaner, in_process=True)


def scrubbed(content: Mapping[str, Any], cleaner: Cleaner = _cleaner) -> dict[str, Any]:
    """Content as it may be stored once the switch allows it: capped, with secrets masked."""
    return {
        key: MASK if names_a_secret(key) else cleaner.content(value)
        for key, value in content.items()
    }


def name(text: str, cleaner: Cleaner = _cleaner) -> str:
    """A span's or event's name without a URL's query, an e-mail address or a known secret."""
    if "?" in text:
        text = re.sub(r"\?[^\s=]{0,64}=\S*", "", text)
    if "@" in text:
        text = " ".join(MASK if _EMAIL.search(word) else word for word in text.split(" "))
    return cleaner.name(text)
