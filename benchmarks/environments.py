"""A virtual environment for each contender, so that none pays for another's packages."""

import os
import subprocess
import sys
import venv

from benchmarks import ROOT

_OTEL = ["opentelemetry-sdk==1.46.2", "opentelemetry-exporter-otlp-proto-http==1.46.2"]
REQUIREMENTS = {
    "agent-otel": [str(ROOT)],
    "sdk": _OTEL,
    "util-genai": [*_OTEL, "opentelemetry-util-genai==1.3b0"],
    "openinference": [*_OTEL, "openinference-instrumentation==0.1.86"],
    # It imports httpx without declaring it, and has no release that fits OpenTelemetry 1.46.
    "openllmetry": [
        "traceloop-sdk==0.62.4",
        "httpx",
        "opentelemetry-sdk==1.45.2",
        "opentelemetry-exporter-otlp-proto-http==1.45.2",
        "opentelemetry-exporter-otlp-proto-grpc==1.45.2",
        "opentelemetry-instrumentation==0.66b2",
    ],
    "langfuse": ["langfuse==5.4.0"],
    "logfire": ["logfire==6.3.0"],
}


def python_for(name):
    """The environment's interpreter. Peers are installed once, and this project every time."""
    folder = ROOT / ".venvs" / name
    python = folder / ("Scripts" if os.name == "nt" else "bin") / "python"
    receipt, wanted = folder / "installed.txt", "\n".join(REQUIREMENTS[name])
    if not receipt.exists() or receipt.read_text() != wanted:
        print(f"Installing {name}", file=sys.stderr)
        venv.create(folder, clear=True, with_pip=True)
        _install(python, *REQUIREMENTS[name])
        receipt.write_text(wanted)
    elif name == "agent-otel":
        _install(python, "--force-reinstall", "--no-deps", ROOT)
    return python


def _install(python, *arguments):
    subprocess.run([python, "-m", "pip", "install", "--quiet", *arguments], check=True)
