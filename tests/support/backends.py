"""Starts real backends for the tests that are told, by a variable, where to find them."""

import contextlib
import json
import os
import socket
import subprocess
import urllib.parse
import urllib.request

import pytest

from support.collector import wait_until

_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def executable(variable):
    """The program that `variable` names, and a mark that skips a test where it names none."""
    path = os.environ.get(variable)
    return path, pytest.mark.skipif(not path, reason=f"needs {variable}")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def get(url, **parameters):
    with _DIRECT.open(f"{url}?{urllib.parse.urlencode(parameters)}", timeout=30) as response:
        return response.read()


def get_json(url, **parameters):
    return json.loads(get(url, **parameters))


@contextlib.contextmanager
def serving(command, ready_url, log, env=None):
    """Run a server for the length of the block, which starts once `ready_url` answers."""

    def ready():
        assert server.poll() is None, log.read_text("utf-8")
        with contextlib.suppress(OSError):
            get(ready_url)
            return True

    with log.open("wb") as output:
        server = subprocess.Popen(command, env=env, stdout=output, stderr=output)
    try:
        wait_until(ready, timeout=200)
        yield
    finally:
        server.kill()
        server.wait()
