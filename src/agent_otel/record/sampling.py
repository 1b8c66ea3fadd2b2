"""The standard `OTEL_TRACES_SAMPLER` choices, applied where a trace enters this process.

Sampling sets only the flag that decides export. The ratio reads the same bits of the trace id
as the Python SDK's, so a process on the stock SDK reaches the same decision.
"""

from collections.abc import Callable

from agent_otel.record.guard import log

# Takes the trace id and whether the parent, if there is one, was sampled.
Sampler = Callable[[str, bool | None], bool]


def sampler(name: str, argument: str | None) -> Sampler:
    name = name.strip().lower()
    rule = name.removeprefix("parentbased_")
    follows_parent = rule != name
    if rule == "traceidratio":
        share = _share(argument)
    elif rule in ("always_on", "always_off"):
        share = float(rule == "always_on")
    else:
        log.warning("agent-otel: OTEL_TRACES_SAMPLER=%r is unknown; every trace is sampled", name)
        share, follows_parent = 1.0, True
    bound = round(share * 2**64)

    def sample(trace_id: str, parent_sampled: bool | None) -> bool:
        if follows_parent and parent_sampled is not None:
            return parent_sampled
        return int(trace_id[16:], 16) < bound

    return sample


def _share(argument: str | None) -> float:
    try:
        if 0 <= (share := float(argument or 1)) <= 1:
            return share
    except ValueError:
        pass
    log.warning("agent-otel: OTEL_TRACES_SAMPLER_ARG is not from 0 to 1; every trace is sampled")
    return 1.0
