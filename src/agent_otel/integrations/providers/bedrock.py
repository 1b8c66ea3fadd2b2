"""Amazon Bedrock through botocore or aiobotocore."""

from contextlib import suppress
from types import ModuleType
from typing import Any

from agent_otel.integrations.patching import Patches

_OPERATIONS = ("Converse", "ConverseStream", "InvokeModel", "InvokeModelWithResponseStream")


def install(patches: Patches, clients: ModuleType) -> None:
    base = getattr(clients, "AioBaseClient", None) or clients.BaseClient
    patches.around(base, "_make_api_call", _opening)


def _opening(client: Any, operation_name: str, api_params: Any) -> Any:
    if operation_name not in _OPERATIONS:
        return None
    if client.meta.service_model.service_name != "bedrock-runtime":
        return None
    # Most programs that import botocore never call a model, and need no recorder.
    import msgspec

    from agent_otel.record.kinds.requests import Request, wants_content

    model, body = api_params.get("modelId"), api_params
    if "body" in api_params and wants_content():
        with suppress(msgspec.DecodeError, TypeError):
            body = msgspec.json.decode(api_params["body"], type=dict)
    operation = "embeddings" if "embed" in str(model) else None
    said = body.get("messages") or body.get("prompt")
    return Request(model, "aws.bedrock", None, operation, said, body.get("system"))
