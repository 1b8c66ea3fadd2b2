"""The agent's tools. Child processes join the trace with no change to the `subprocess` calls."""

import os
import subprocess
import sys
from pathlib import Path

PYTHON = Path(sys.executable)
RUN_TESTS = f"{PYTHON.name} -B -m unittest"
TOOLS = {
    "bash": (f"Run a shell command. `{RUN_TESTS}` runs the tests.", ["command"]),
    "read": ("Read a file.", ["path"]),
    "edit": ("Replace the one occurrence of `old` in a file.", ["path", "old", "new"]),
    "delegate": ("Ask an investigator, who can read files, a question.", ["question"]),
}


class Toolbox:
    def __init__(self, repository, names, anthropic_model=None):
        self.repository = repository.resolve()
        self.anthropic_model = anthropic_model
        self.schemas = [schema(name, *TOOLS[name]) for name in names]

    def run(self, name, arguments, tool, execution):
        """Return the tool's output and whether it succeeded."""
        if name not in [schema["name"] for schema in self.schemas]:
            raise ValueError(f"there is no tool named {name}")
        if name == "read":
            return self.read(**arguments), True
        if name == "edit":
            tool.edited(*self.edit(**arguments), accepted=True)
            return "Edited.", True
        done = self.bash(**arguments) if name == "bash" else self.delegate(**arguments)
        execution.exited(done.returncode)
        return f"{done.stdout}{done.stderr}[exit code {done.returncode}]", done.returncode == 0

    def bash(self, command):
        path = os.pathsep.join([str(PYTHON.parent), *os.get_exec_path()])
        return self._spawn(command, shell=True, env={**os.environ, "PATH": path})

    def delegate(self, question):
        script = Path(__file__).resolve().with_name("investigator.py")
        model = [self.anthropic_model] if self.anthropic_model else []
        return self._spawn([PYTHON, script, question, *model])

    def read(self, path):
        return self._inside(path).read_text("utf-8")

    def edit(self, path, old, new):
        """Return the number of lines added and removed."""
        text = self.read(path)
        if text.count(old) != 1:
            raise ValueError("`old` must occur exactly once")
        self._inside(path).write_text(text.replace(old, new), "utf-8")
        return len(new.splitlines()), len(old.splitlines())

    def tests_pass(self):
        return self.bash(RUN_TESTS).returncode == 0

    def _inside(self, path):
        file = (self.repository / path).resolve()
        if not file.is_relative_to(self.repository):
            raise PermissionError(f"{path} is outside the repository")
        return file

    def _spawn(self, command, **options):
        return subprocess.run(
            command,
            cwd=self.repository,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            **options,
        )


def schema(name, description, parameters):
    properties = {parameter: {"type": "string"} for parameter in parameters}
    return {
        "name": name,
        "description": description,
        "input_schema": {"type": "object", "properties": properties, "required": parameters},
    }
