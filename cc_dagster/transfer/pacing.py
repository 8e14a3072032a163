"""When the next request to an origin may go. Pure rules; `budget` shares them between processes."""

import math
from dataclasses import dataclass

_STRETCH = 1.25
_SHRINK = 1.4
_SLOWEST_GAP = 1.0
_FIRST_STRETCHED_GAP = 0.002  # with no rate limit there is no gap to multiply
_PROBE_DELAYS = (360.0, 720.0, 1440.0)
_PROBE_ANSWER_SECONDS = 10.0
_BOOKED_AHEAD_SECONDS = 1.0  # no sound record has a request or a success further in the future
_RECENT_SECONDS = 60.0


@dataclass
class Pace:
    """Times are seconds since the epoch. `base_gap` is always 1 / the configured rate."""

    last_request: float = 0.0
    last_success: float = 0.0
    stretched_gap: float = 0.0
    held_until: float = 0.0  # by a Retry-After
    next_probe: float = 0.0  # not zero while the firewall blocks us
    probes: float = 0.0
    block_message: str = ""  # empty from a probe until the firewall refuses it

    @property
    def blocked(self) -> bool:
        return self.next_probe > 0

    def awaits_probe(self, now: float) -> bool:
        """Whether a probe has just been sent, and its answer is still to come."""
        is_recent = now - self.last_request < _PROBE_ANSWER_SECONDS
        return self.blocked and self.probes > 0 and not self.block_message and is_recent

    def gap(self, base_gap: float) -> float:
        return max(base_gap, self.stretched_gap)

    def wait(self, now: float, base_gap: float) -> float:
        return max(0.0, max(self.last_request + self.gap(base_gap), self.held_until, self.next_probe) - now)

    def sent(self, now: float) -> None:
        self.last_request = now
        if self.blocked:
            # Booked before the answer comes, so a prober that is killed cannot wedge the others.
            self.probes = self.probes + 1
            self.block_message = ""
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
            self.next_probe = now + _PROBE_DELAYS[0]
            self.probes = 0
        self.block_message = message

    def unblock(self) -> None:
        self.next_probe = 0.0
        self.probes = 0
        self.block_message = ""

    def merged(self, other: "Pace") -> "Pace":
        return Pace(**{name: max(value, getattr(other, name)) for name, value in vars(self).items()})

    def repair(self, now: float, longest_hold: float) -> None:
        """Shortens the waits that a clock set back, or a damaged file, has made too long."""
        set_back = max(self.last_request, self.last_success) - now
        if set_back > _BOOKED_AHEAD_SECONDS:
            self.last_request = min(self.last_request, now)
            self.last_success = min(self.last_success, now)
            self.held_until = max(0.0, self.held_until - set_back)
            if self.blocked:
                self.next_probe = max(now, self.next_probe - set_back)
        self.stretched_gap = min(self.stretched_gap, _SLOWEST_GAP)
        self.held_until = min(self.held_until, now + longest_hold)
        self.next_probe = min(self.next_probe, now + _PROBE_DELAYS[-1])


@dataclass
class Recovery:
    """Tells an overloaded origin, which serves some requests soon after refusing others, from a dead one."""

    last_refusal: float = -math.inf
    last_recovery: float = -math.inf

    def overloaded(self, now: float) -> None:
        self.last_refusal = now

    def succeeded(self, now: float) -> None:
        if now - self.last_refusal < _RECENT_SECONDS:
            self.last_recovery = now
