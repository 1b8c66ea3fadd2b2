"""The conventions' name for a provider, from another library's name for it or from its host."""

from typing import Final

_STANDARD: Final = {
    "amazon_bedrock": "aws.bedrock",
    "anthropic-bedrock": "aws.bedrock",
    "azure": "azure.ai.openai",
    "azure_ai": "azure.ai.inference",
    "bedrock": "aws.bedrock",
    "bedrock_converse": "aws.bedrock",
    "gemini": "gcp.gemini",
    "google-gla": "gcp.gemini",
    "google-vertex": "gcp.vertex_ai",
    "google_genai": "gcp.gen_ai",
    "google_vertexai": "gcp.vertex_ai",
    "mistral_ai": "mistral",
    "mistralai": "mistral",
    "ollama_chat": "ollama",
    "together_ai": "together",
    "fireworks_ai": "fireworks",
    "vertex_ai": "gcp.vertex_ai",
    "xai": "x_ai",
}
# By how the host's name ends. The first match wins.
_HOSTS: Final = {
    "openai.com": "openai",
    "anthropic.com": "anthropic",
    "openai.azure.com": "azure.ai.openai",
    "cognitiveservices.azure.com": "azure.ai.openai",
    "services.ai.azure.com": "azure.ai.inference",
    "generativelanguage.googleapis.com": "gcp.gemini",
    "aiplatform.googleapis.com": "gcp.vertex_ai",
    "cerebras.ai": "cerebras",
    "cohere.ai": "cohere",
    "deepseek.com": "deepseek",
    "fireworks.ai": "fireworks",
    "groq.com": "groq",
    "mistral.ai": "mistral",
    "moonshot.ai": "moonshot_ai",
    "ollama.com": "ollama",
    "openrouter.ai": "openrouter",
    "perplexity.ai": "perplexity",
    "together.ai": "together",
    "together.xyz": "together",
    "x.ai": "x_ai",
}
_OLLAMA_PORT: Final = 11434


def standard(name: str) -> str:
    return _STANDARD.get(name, name)


def at(host: str, port: int | None = None) -> str | None:
    """Who serves models at this address, if that is known."""
    if port == _OLLAMA_PORT:
        return "ollama"
    if host.startswith("bedrock-") and host.endswith((".amazonaws.com", ".api.aws")):
        return "aws.bedrock"
    dotted = "." + host.replace("-aiplatform.", ".aiplatform.")  # Vertex puts its region there.
    return next((name for end, name in _HOSTS.items() if dotted.endswith("." + end)), None)
