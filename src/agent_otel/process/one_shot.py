"""Has Linux itself note that a signal was delivered, whichever thread took it.

`faulthandler` writes nothing on a thread that has no Python state, such as one that is just
starting. A handler with `SA_RESETHAND` leaves a trace all the same: the default in its place.
"""

import ctypes

_SA_RESETHAND = 0x80000000
_sigaction = ctypes.CDLL(None).sigaction


class _Action(ctypes.Structure):
    _fields_ = (
        ("handler", ctypes.c_void_p),
        ("mask", ctypes.c_byte * 128),
        ("flags", ctypes.c_uint),
        ("restorer", ctypes.c_void_p),
    )


def _current(number: int) -> _Action:
    action = _Action()
    _sigaction(number, None, ctypes.byref(action))
    return action


def arm(number: int) -> None:
    action = _current(number)
    action.flags |= _SA_RESETHAND
    _sigaction(number, ctypes.byref(action), None)


def has_fired(number: int) -> bool:
    """Code that puts the default back by itself also clears the flag."""
    action = _current(number)
    return action.handler is None and bool(action.flags & _SA_RESETHAND)
