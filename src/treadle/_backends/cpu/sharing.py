"""Whether the threads should share the steps of a short turn, or one should take the turns alone.

Sharing costs a trip between cores on each turn, whose price differs severalfold between machines, and with
where a host has put the threads. So both ways are timed. No bit depends on the choice.
"""

SHORT_TURN = 50_000
"""In cycles. A longer one always repays the trip."""
RETRY_EVERY = 16


class Sharing:
    """For one body. Threads may race on it, which only misleads a run."""

    def __init__(self) -> None:
        self._runs = 0
        self._pace = {True: 0.0, False: 0.0}
        """By whether steps were shared: seconds for each cycle that was expected."""

    def choose(self) -> bool:
        self._runs += 1
        quicker = self._pace[True] <= self._pace[False]
        return quicker != (self._runs % RETRY_EVERY == 0)

    def note(self, shared: bool, pace: float) -> None:
        """A slow run may have been disturbed, so it counts for little."""
        before = self._pace[shared]
        self._pace[shared] = min(pace, before * 1.1) if before else pace
