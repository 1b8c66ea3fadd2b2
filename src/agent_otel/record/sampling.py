"""The standard `OTEL_TRACES_SAMPLER` choices, applied where a trace enters this process.

Sampling sets only the flag that decides export. The ratio reads the same bits of the trace id
as the Python SDK's, so a process on the stock SDK reaches the same decision.
"""

from collections.abc import Callable


def sampler(name: str, ratio: float) -> Callable[[str, bool | None], bool]:
    """The result takes the trace id and whether the parent, if there is one, was sampled."""
    rule = name.removeprefix("parentbased_")
    follows_parent = rule != name
    bound = round((ratio if rule == "traceidratio" else rule == "always_on") * 2**64)

    def sample(trace_id: str, parent_sampled: bool | None) -> bool:
        if follows_parent and parent_sampled is not None:
            return parent_sampled
        return int(trace_id[16:], 16) < bound

    return sample
