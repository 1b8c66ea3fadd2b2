"""What counts as content, whether it may be kept on this machine, and whether it may leave."""

from collections.abc import Mapping
from typing import Any, Final

import msgspec

from agent_otel.conventions import PROMPT_TEXT

MODES: Final = ("off", "local", "export")


class ContentPolicy(msgspec.Struct, frozen=True, gc=False):
    mode: str = "off"
    # It covers prompts and no other content, as `OTEL_LOG_USER_PROMPTS=1` asks.
    prompts_only: bool = False
    # More keys whose values in other programs' data are structure. `*` stands for any text.
    keep_attributes: tuple[str, ...] = ()
    hash_user_ids: bool = False

    def __str__(self) -> str:
        return self.mode + " (prompts only)" * self.prompts_only

    def may_keep(self, key: str = "") -> bool:
        """With no `key`, whether content of every kind may be kept."""
        return self.mode != "off" and (key == PROMPT_TEXT or not self.prompts_only)

    def kept(self, content: Mapping[str, Any] | None) -> dict[str, Any]:
        return {key: value for key, value in (content or {}).items() if self.may_keep(key)}

    def sent(self, content: Mapping[str, Any] | None) -> dict[str, Any]:
        """The part of `content` that may go to a collector, or into a page to be passed on."""
        return self.kept(content) if self.mode == "export" else {}


NO_CONTENT: Final = ContentPolicy()
ALL_CONTENT: Final = ContentPolicy("export")
