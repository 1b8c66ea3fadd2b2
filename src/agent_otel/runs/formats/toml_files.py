"""The TOML files that users write: rules and prices."""

from pathlib import Path
from typing import Any

import msgspec

from agent_otel.notices import SourceError

_LARGEST_FILE = 1 << 20


def text_of(file: Path) -> str:
    try:
        with file.open("rb") as stream:
            data = stream.read(_LARGEST_FILE + 1)
        if len(data) > _LARGEST_FILE:
            raise SourceError(f"{file}: over {_LARGEST_FILE >> 20} MiB, which is too large.")
        return data.decode("utf-8-sig")
    except OSError as error:
        raise SourceError(f"{file}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise SourceError(
            f"{file}: this is not UTF-8, as TOML must be. Save it as UTF-8."
        ) from None


def parse(text: str, name: str) -> Any:
    try:
        return msgspec.toml.decode(text)
    except msgspec.DecodeError as error:
        raise SourceError(f"{name}: not valid TOML: {error}.") from None
    except RecursionError:
        raise SourceError(f"{name}: the TOML is nested too deeply.") from None
