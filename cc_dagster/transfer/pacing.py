"""When the next request to an origin may go. Pure rules; `budget` shares them between processes."""

from dataclasses import dataclass

_STRETCH = 1.25
_SHRINK = 1.5
_SLOWEST_GAP = 1.0
_FIRST_STRETCHED_GAP = 0.002  # with no rate limit there is no gap to multiply
_PROBE_DELAYS = (360.0, 720.0, 1440.0)


@dataclass
class Pace:
    """Times are seconds since the epoch. `base_gap` is always 1 / the configured rate."""

    last_request: float = 0.0
    last_success: float = 0.0
    stretched_gap: float = 0.0
    held_until: float = 0.0  # by a Retry-After
    next_probe: float = 0.0  # not zero while the firewall blocks us
    probes: float = 0.0
    block_message: str = ""

    @property
    def blocked(self) -> bool:
        return self.next_probe > 0

    def gap(self, base_gap: float) -> float:
        return max(base_gap, self.stretched_gap)

    def wait(self, now: float, base_gap: float) -> float:
        return max(0.0, max(self.last_request + self.gap(base_gap), self.held_until, self.next_probe) - now)

    def sent(self, now: float) -> None:
        self.last_request = now
        if self.blocked:
            # Booked before the answer comes, so a prober that is killed cannot wedge the others.
            self.probes += 1
            self.next_probe = now + _PROBE_DELAYS[int(min(self.probes, len(_PROBE_DELAYS) - 1))]

    def succeeded(self, now: float, base_gap: float) -> None:
        self.last_success = now
        self.stretched_gap /= _SHRINK
        if self.stretched_gap <= max(base_gap, _FIRST_STRETCHED_GAP):
            self.stretched_gap = 0.0

    def overloaded(self, now: float, base_gap: float, retry_after: float = 0.0) -> None:
        self.stretched_gap = min(_SLOWEST_GAP, max(self.gap(base_gap), _FIRST_STRETCHED_GAP) * _STRETCH)
        if retry_after:
            self.held_until = max(self.held_until, now + retry_after)

    def block(self, now: float, message: str) -> None:
        if not self.blocked:
            self.next_probe, self.probes = now + _PROBE_DELAYS[0], 0
        self.block_message = message

    def unblock(self) -> None:
        self.next_probe, self.probes, self.block_message = 0.0, 0, ""

    def bound(self, now: float, longest_hold: float) -> None:
        """Undo what a damaged file or a clock that jumped back could do: make us wait for ever."""
        self.last_request = min(self.last_request, now)
        self.last_success = min(self.last_success, now)
        self.stretched_gap = min(self.stretched_gap, _SLOWEST_GAP)
        self.held_until = min(self.held_until, now + longest_hold)
        self.next_probe = min(self.next_probe, now + _PROBE_DELAYS[-1])
