"""`Every`: something that is due at each multiple of a number of steps."""


class Every:
    """Tied to the step count alone, so a resumed run keeps the same rhythm without any saved state."""

    def __init__(self, steps: int | None, now: int) -> None:
        self._steps, self._period = steps, now // steps if steps else 0

    def due(self, now: int) -> bool:
        before, self._period = self._period, now // self._steps if self._steps else 0
        return self._period > before
