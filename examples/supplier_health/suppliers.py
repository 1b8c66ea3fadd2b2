"""A made-up day of calls to 14 suppliers, and the rules for reporting on them."""

from typing import NamedTuple


class Supplier(NamedTuple):
    name: str
    calls: int
    timeouts: int = 0
    auth_failures: int = 0

    @property
    def error_rate(self):
        return (self.timeouts + self.auth_failures) / self.calls


class Rule(NamedTuple):
    ref: str
    version: str
    tokens: int
    required: bool


SUPPLIERS = [
    Supplier("alder", 412, timeouts=3),
    Supplier("birch", 388),
    Supplier("cedar", 240, timeouts=71),
    Supplier("elm", 197, timeouts=1),
    Supplier("fir", 163),
    Supplier("hazel", 120, timeouts=2),
    Supplier("larch", 96),
    Supplier("maple", 74, timeouts=1),
    Supplier("oak", 58),
    Supplier("pine", 41),
    Supplier("rowan", 33, timeouts=1),
    Supplier("spruce", 24),
    Supplier("willow", 18, timeouts=9),
    Supplier("yew", 7, auth_failures=5),
]
RULES = [
    Rule("rule:error_thresholds", "v3", 420, required=True),
    Rule("guide:report_style", "v7", 520, required=False),
    Rule("rule:low_volume_suppliers", "v2", 310, required=True),
]
