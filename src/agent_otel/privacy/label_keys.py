"""The attribute keys that are known to hold a label. Text under any other key is content.

They come from OpenTelemetry's registry, less all that can name or quote a person, and from the
libraries whose spans we read. A client's own keys are in its format's folder.
"""

import re
from typing import Final


def _under(namespaces: dict[str, str]) -> frozenset[str]:
    return frozenset(
        f"{namespace}.{name}" for namespace, names in namespaces.items() for name in names.split()
    )


REGISTRY: Final = _under(
    {
        "cloud": "account.id availability_zone platform provider region resource_id",
        "code": "file.path filepath function function.name namespace",
        "container": "id image.id image.name image.tags name runtime runtime.name",
        "db": "collection.name name namespace operation operation.name response.status_code"
        " sql.table stored_procedure.name system system.name",
        "deployment": "environment environment.name id name",
        "enduser": "id pseudo.id",
        "error": "type",
        "event": "name",
        "exception": "escaped type",
        "faas": "instance name trigger version",
        "feature_flag": "key provider.name result.variant",
        "gen_ai": "agent.id agent.name agent.version conversation.id data_source.id evaluation.name"
        " evaluation.score.label openai.response.service_tier openai.response.system_fingerprint"
        " operation.name output.type prompt.name provider.name request.encoding_formats"
        " request.model response.finish_reasons response.id response.model system token.type"
        " tool.call.id tool.name tool.type workflow.name",
        "graphql": "operation.name operation.type",
        "host": "arch id name type",
        "http": "flavor host method request.method response.status_code route scheme server_name"
        " status_code",
        "jsonrpc": "protocol.version request.id",
        "k8s": "cluster.name container.name cronjob.name daemonset.name deployment.name job.name"
        " namespace.name node.name pod.name pod.uid statefulset.name",
        "mcp": "method.name protocol.version session.id",
        "messaging": "destination.name destination.template message.id operation operation.name"
        " operation.type system",
        "network": "protocol.name protocol.version transport type",
        "openai": "api.type request.service_tier response.service_tier response.system_fingerprint",
        "os": "name type version",
        "peer": "service",
        "process": "executable.name exit.code runtime.name runtime.version",
        "rpc": "method response.status_code service system system.name",
        "server": "address port",
        "service": "instance.id name namespace peer.name version",
        "session": "id previous_id",
        "telemetry": "distro.name distro.version sdk.language sdk.name sdk.version",
        "thread": "id name",
        "url": "domain scheme template",
        "user": "hash id",
        "vcs": "ref.head.name ref.head.revision repository.name",
    }
)
DIALECTS: Final = _under(
    {
        "agent": "name",
        "ai": "model.id model.provider operationId response.finishReason response.id response.model"
        " telemetry.functionId toolCall.id toolCall.name",
        "anthropic": "message.stop_reason request.id response.service_tier",
        "gcp.vertex.agent": "event_id invocation_id session_id",
        "gen_ai": "agent.call.id agent.tools event.end_time event.start_time"
        " request.reasoning.level skill.name task.id tool.status transfer.target.name",
        "embedding": "model_name",
        "input": "mime_type",
        "langfuse": "environment observation.level observation.model.name observation.type release",
        "langsmith": "span.kind",
        "llm": "finish_reason model_name provider request.type system",
        "logfire": "span_type",
        "openinference": "project.name span.kind",
        "output": "mime_type",
        "prompt": "id",
        "pydantic_ai": "tool.deferral.name",
        "tool": "id name status",
        "traceloop": "entity.name span.kind workflow.name",
    }
) | {
    *("agent_name", "call_id", "model", "model_name", "tool_name", "tool_use_id"),
    *("retry_of", "skill_name", "synthetic", "target_agent", "verdict"),  # The portable format's.
}
# People choose these, and may use a few words.
NAMES: Final = frozenset(
    key
    for key in REGISTRY | DIALECTS
    if re.search(r"(agent|workflow|entity|target|tool|skill|evaluation)[._]name$|score.label", key)
) | {"service.name", "thread.name"}
URLS: Final = frozenset({"url.full", "http.url"})
ROUTES: Final = ("http.route", "url.template")
