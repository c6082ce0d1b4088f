"""A clock that does not advance while stressgpu is suspended, so that a suspension is not seen as a hang."""

import time

# The supervisor reads the clock several times a second, so a longer gap means that it was suspended.
_MAX_STEP_SECONDS = 1.0


class AwakeClock:
    """Call it to get the seconds since it was created, without the time spent suspended."""

    def __init__(self) -> None:
        self._read_at, self._seconds = time.monotonic(), 0.0

    def __call__(self) -> float:
        now = time.monotonic()
        self._seconds += min(now - self._read_at, _MAX_STEP_SECONDS)
        self._read_at = now
        return self._seconds
