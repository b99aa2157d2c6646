"""What work a solve on the host still has time for. Work is in the nominal seconds of `Level`."""

import dataclasses

from geodesics._base.deadline import Deadline, OutOfTimeError
from geodesics._base.outcome import Reason
from geodesics._base.progress import Display
from geodesics._model.problem import Problem
from geodesics._result.pieces import Pieces, certificate_work

NEGLIGIBLE_WORK = 0.25  # is done however late it is, so that a small problem is always checked
_FITTING_SHARE = 0.1  # of `max_seconds`, for the steps that fit the momenta
_MARGIN = 1.5  # on an estimate of the time for a certificate
_MOST_RESERVED = 0.5  # of `max_seconds`. A certificate that needs more is not worth the search.


@dataclasses.dataclass
class Pace:
    """Every process of a sharded problem must make the same calls, and gets the same answers."""

    problem: Problem
    deadline: Deadline
    display: Display
    speed: float = 1.0  # the nominal seconds of work in a real one
    stopped: bool = False  # by the caller, who does not mind waiting for the certificate

    def _least(self, *values: float) -> list[float]:
        return self.problem.shards.least(*values) if self.problem.shards else list(values)

    @property
    def _interrupted(self) -> bool:
        return self.stopped or bool(self.deadline.interrupt)

    @property
    def reason(self) -> Reason:
        """For ending early."""
        return Reason.BUDGET if self._least(not self._interrupted)[0] else Reason.INTERRUPTED

    def over(self) -> bool:
        return self._least(0 if self._interrupted else self.deadline.left)[0] <= 0

    def checking(self, intervals: int, finite: bool) -> float:
        return certificate_work(self.problem, intervals, finite)

    def searching(self, intervals: int, finite: bool) -> float:
        """The seconds for the search. They leave time to check its path, if that is in reach."""
        deadline = self.deadline
        most, checking = _MOST_RESERVED * deadline.seconds, self.checking(intervals, finite)
        # What follows the search takes about as long to trace as the search itself.
        needed = deadline.tracing + _MARGIN * checking / self.speed * (checking / self.speed < most)
        left = deadline.left - min(max(needed - deadline.grace, 0), most)
        left, self.speed = self._least(0 if self._interrupted else left, self.speed)
        return left

    def fitting(self) -> float:
        seconds = min(_FITTING_SHARE * self.deadline.seconds, max(self.deadline.spare() / 2, 0))
        return self._least(self.speed * seconds)[0]

    def require(self, work: float) -> None:
        if work > max(self._least(self.speed * self.deadline.spare())[0], NEGLIGIBLE_WORK):
            raise OutOfTimeError

    def require_pass(self, work: float, intervals: int, finite: bool) -> None:
        """The estimate is rough, so a pass that can stop halfway gets the benefit of the doubt."""
        pieces = self.pieces(intervals, finite, "")
        self.require(work / 3 if pieces and pieces.size < self.problem.samples else work)

    def pieces(self, intervals: int, finite: bool, doing: str) -> Pieces | None:
        """They stop as soon as their rate shows that a pass will not end in time."""
        share, then, rate = 1.0, 0.0, 0.0

        def look(done: float) -> None:
            nonlocal share, then, rate
            now = self.deadline.worked()
            if done > share:  # a running mean, since pieces differ
                rate += ((now - then) / (done - share) - rate) * (0.2 if rate else 1)
            else:
                rate = 0.0
            share, then = done, now
            self.display.show(f"{doing}: {done:.0%} of the samples" if done else doing, done)
            if done < 1 and self._least(self.deadline.spare() - rate * (1 - done) / _MARGIN)[0] < 0:
                raise OutOfTimeError

        return Pieces.of(self.problem, intervals, finite, look)
