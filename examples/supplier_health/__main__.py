"""Report on supplier health. Then `agent-otel show` and `agent-otel audit` explain the answer."""

import argparse

from supplier_agent import VERSIONS, report

parser = argparse.ArgumentParser(prog="supplier_health", description=__doc__)
parser.add_argument("version", choices=VERSIONS)
print("Needs attention:", ", ".join(report(VERSIONS[parser.parse_args().version])))
