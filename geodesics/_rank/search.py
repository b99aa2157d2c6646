"""Choose the weight decay, then deepen and narrow the network until the evidence agrees."""

from collections.abc import Iterator
from typing import NamedTuple

from geodesics._rank.fit import Difference, Fit, Fitter

DEPTHS = 4.0, 8.0, 12.0, 16.0, 20.0, 24.0, 28.0
_USUAL_DEPTH = 16.0
_NARROWING_DEPTH = 12.0  # in a shallower network, a direction that is dropped grows back
_DECAYS = tuple(1.25e-4 * 4**k for k in range(6))  # for targets with a total variance of 1
_SIGNIFICANT = 3.0  # standard errors, for the best of several networks to beat the mean
_CLEAR = 2.0  # standard errors between what a direction gains and the threshold
_HOPELESS = 10.0  # thresholds by which a narrower network is worse


class Verdict(NamedTuple):
    fit: Fit
    loss: Difference | None  # what one direction fewer costs on the held-out samples
    low: int
    high: int
    unanimous: bool  # if not, the data's dimensions can still leave one answer


def _predicts(fitter: Fitter, fit: Fit) -> bool:
    gain = Difference.of(fitter.task.constant_errors, fit.errors)
    return fit.count > 0 and gain.mean > _SIGNIFICANT * gain.error


def shallow_fits(fitter: Fitter) -> tuple[Fit, bool]:
    """The best network at the first depth, and whether it predicts better than the mean.

    More weight decay fits less noise but hides more directions, so each pays for its threshold.
    """
    fits: list[Fit] = []

    def blindness(decay: float) -> float:
        return decay * _USUAL_DEPTH / 2

    def score(fit: Fit) -> tuple[bool, float]:
        if _predicts(fitter, fit):
            return False, fit.errors.mean() + blindness(fit.decay)
        return True, fit.errors.mean()

    for decay in _DECAYS:
        if fits and min(map(score, fits)) < (False, fits[-1].train_error + blindness(decay)):
            break
        fits.append(fitter(DEPTHS[0], decay, fits[-1].network if fits else None))
    best = min(fits, key=score)
    return best, _predicts(fitter, best)


def _votes(fit: Fit) -> list[int]:
    names = "directions", "hamiltonian_rank", "narrowest_cost_of_identity", "spectral_rank"
    return [round(fit.evidence[name]) for name in names]


def deepening(fitter: Fitter, fit: Fit) -> Iterator[Verdict]:
    """A verdict at each depth, until one is unanimous and its rival has had a fair chance.

    Descent keeps a direction that is not needed, so a rival with one fewer is trained alongside.
    """
    task, rival, rounds = fitter.task, None, 0
    loss: Difference | None = None
    dropped: dict[int, Difference] = {}

    def narrowed(fit: Fit, count: int, depth: float) -> Fit:
        return fitter(depth, fit.decay, fit.keeping(count))

    def hopeless() -> bool:
        return loss is not None and loss.mean > _HOPELESS * fit.threshold

    def verdict() -> Verdict:
        votes = _votes(fit)
        if loss is not None and loss.mean - _CLEAR * loss.error < fit.threshold:
            votes.append(fit.count - 1)
        votes += [n for n, d in dropped.items() if d.mean + _CLEAR * d.error > fit.threshold]
        low, high = (min(max(end(votes), 1), task.most) for end in (min, max))
        return Verdict(fit, loss, low, high, unanimous=set(votes) == {low})

    yield verdict()
    for depth in DEPTHS[1:]:
        start = fit.keeping(fit.count) if depth >= _NARROWING_DEPTH else fit.network
        before, fit = fit.count, fitter(depth, fit.decay, start)
        if not _predicts(fitter, fit):
            return
        if fit.count != before:
            rival, loss, rounds = None, None, 0
        while depth >= _NARROWING_DEPTH and not hopeless():
            if fit.count == 1:
                loss = Difference.of(task.constant_errors, fit.errors)
                break
            rival, rounds = narrowed(rival or fit, fit.count - 1, depth), rounds + 1
            # A rival that has grown the direction back shows nothing.
            if rival.count >= fit.count:
                loss = None
                break
            loss = Difference.of(rival.errors, fit.errors)
            if loss.mean > fit.threshold or not _predicts(fitter, rival):
                if rival.count < fit.count - 1:  # nor does one that did worse with still fewer
                    rival, loss, rounds = None, None, 0
                break
            dropped[fit.count] = loss
            fit, rival, loss, rounds = rival, None, None, 0
        yield (latest := verdict())
        if latest.unanimous and loss is not None and (hopeless() or rounds > 1):
            return
