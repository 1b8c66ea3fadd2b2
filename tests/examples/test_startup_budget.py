"""The loop of docs/run.md: run, query, change, and check against a budget."""

import sys

from support.processes import ROOT, cli
from support.wrapped import query

EXAMPLE = ROOT / "examples" / "startup_budget"
GUIDE = (ROOT / "docs" / "run.md").read_text("utf-8")
SLOW = "    return {tenant: fetch_settings([tenant])[tenant] for tenant in TENANTS}"
FAST = "    return fetch_settings(TENANTS)"
MOST_CALLED = "SELECT name, count(*) AS calls FROM spans GROUP BY name ORDER BY calls DESC LIMIT 1"


def start(service, prompt_id):
    done = cli("run", "--prompt-id", prompt_id, "--", sys.executable, service)
    assert done.stdout == "serving 24 tenants\n"


def test_a_query_finds_the_cause_and_the_change_meets_the_budget(tmp_path):
    start(EXAMPLE / "service.py", "before")
    # 24 sleeps of 50 ms cannot fit into 800 ms on any machine.
    failure = cli("check", EXAMPLE / "budget.toml", "before", expect=1).stdout
    assert "start-up under 800 ms" in failure and "no data" not in failure
    assert query(MOST_CALLED, "before") == [{"name": "fetch_settings", "calls": 24}]

    assert f"-{SLOW}\n+{FAST}\n" in GUIDE
    changed = tmp_path / "service.py"
    changed.write_text((EXAMPLE / "service.py").read_text("utf-8").replace(SLOW, FAST), "utf-8")

    def meets_the_budget(prompt_id):
        start(changed, prompt_id)
        return cli("check", EXAMPLE / "budget.toml", prompt_id, expect=None).returncode == 0

    # One sleep leaves 750 ms to spare. A machine that stalls for longer gets another try.
    assert any(meets_the_budget(f"after-{attempt}") for attempt in range(3))
