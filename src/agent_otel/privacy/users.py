"""Pseudonyms for users' ids, under whichever key a span, an event or a resource has one."""

import functools
import re
from collections.abc import Mapping
from typing import Any

from agent_otel.conventions import USER_HASH, USER_ID
from agent_otel.privacy.cleaner import Cleaner

_STANDARD = (USER_ID, "enduser.id")
_NAMES_A_USER = r"(?i)(?:^|[._]|end)user[._]?(?:id|uuid|account_(?:uu)?id|e?mail|name)$"


def pseudonym(user_id: object, clean: Cleaner) -> str:
    import hashlib

    # Not scrubbed first: a pattern for e-mail addresses would give all users one hash.
    text = user_id if isinstance(user_id, str) else clean.name(user_id)
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()


def hashed(attributes: Mapping[Any, Any], clean: Cleaner) -> Mapping[Any, Any]:
    keys = [key for key in attributes if isinstance(key, str) and _names_a_user(key)]
    if not keys:
        return attributes
    result = dict(attributes)
    for key in keys:
        if (user_id := result.pop(key)) is not None:
            result[USER_HASH if key in _STANDARD else key] = pseudonym(user_id, clean)
    return result


@functools.lru_cache(maxsize=1024)
def _names_a_user(key: str) -> bool:
    return re.search(_NAMES_A_USER, key) is not None
