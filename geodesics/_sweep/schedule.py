"""Which jobs a sweep has left, and in which batches they run."""

import collections
import math
from collections.abc import Iterator

import jax
import numpy as np

from geodesics._base.outcome import Reason
from geodesics._search.plan import Plan
from geodesics._sweep.batch import Batch, Start, Study
from geodesics._sweep.folder import Folder
from geodesics._sweep.grid import Grid, Job, Point
from geodesics._sweep.measures import Record
from geodesics._sweep.workers import Workers

_GAIN = 1e-3  # the share of J by which a neighbour's path must lead to be followed to its end


class Schedule:
    """Every point gets the search that `solve` makes, and then an attempt from each neighbour.

    An attempt starts from what the neighbour found alone, so nothing depends on the order of jobs.
    """

    def __init__(self, study: Study, grid: Grid, folder: Folder, exchanges: bool) -> None:
        self.study, self.grid, self.folder = study, grid, folder
        self.exchanges = exchanges and study.exchanges
        self.accidents: dict[Job, Record] = {}  # not stored, so that a later run tries again
        self.own = [Job(point) for point in grid.points]
        typical = {(point.depth, point.width): point for point, _ in self.own}
        self.plans = {key: study.plan_at(point) for key, point in typical.items()}

    def record(self, job: Job) -> Record | None:
        return self.folder.records[job] if self.folder.has(job) else self.accidents.get(job)

    def best(self, point: Point) -> tuple[Job, Record | None]:
        winner, best = Job(point), self.record(Job(point))
        for job in self.grid.exchanges(point) if best else []:
            if best and (record := self.record(job)) and record.beats(best):
                winner, best = job, record
        return winner, best

    def attempts(self) -> list[Job]:
        """Those from neighbours, less any that are known to be pointless."""
        jobs = (job for own in self.own for job in self.grid.exchanges(own.point))
        return [job for job in jobs if self._worthwhile(job)] if self.exchanges else []

    def _worthwhile(self, job: Job) -> bool:
        source = self.record(self._source(job))
        pointless = source is not None and not source.worth_following
        return not pointless and Job(job.point) not in self.accidents

    def _source(self, job: Job) -> Job:
        point = self.grid.neighbour(job)
        assert point
        return Job(point)

    def _plan(self, job: Job) -> Plan:
        return self.plans[job.point.depth, job.point.width]

    def _by_shape(self, jobs: list[Job]) -> dict[Plan, list[Job]]:
        groups = collections.defaultdict(list)
        for job in jobs:
            groups[self._plan(job)].append(job)
        return groups

    def sizes(self, workers: Workers, wanted: int | None) -> dict[Plan, int]:
        """One for each shape, so that it compiles once, and even, so that little is padding."""
        sizes = {}
        for plan, jobs in self._by_shape(self.own).items():
            devices, members = workers.room(jobs[0].point)
            most = wanted or devices * members
            size = math.ceil(len(jobs) / max(math.ceil(len(jobs) / most), workers.count()))
            devices = min(devices, size)
            sizes[plan] = min(devices * math.ceil(size / devices), most)
        return sizes

    def run(self, jobs: list[Job], workers: Workers, sizes: dict[Plan, int]) -> Iterator[Job]:
        """Do the jobs that are missing, and name each once it is stored."""
        groups = []
        for plan, shaped in self._by_shape(jobs).items():
            for first in range(0, len(shaped), size := sizes[plan]):
                group = shaped[first : first + size]
                if missing := [job for job in group if not self.record(job)]:
                    # A job has the same place in the same batch whenever it runs.
                    group = [job if job in missing else missing[0] for job in group]
                    groups.append(group + missing[:1] * (size - len(group)))
        while groups:
            again = []
            for group, result in workers.solved((group, self._batch(group)) for group in groups):
                broken = isinstance(result, Exception)
                records = [Record.broken(result)] * len(group) if broken else result
                for job, record in dict(zip(group, records, strict=True)).items():
                    # Alone, a job can get a larger mesh, and cannot be killed by another.
                    full = record.values["reason"] == Reason.MESH_FULL.label
                    if len(group) > 1 and (broken or full):
                        again.append([job])
                    elif broken:
                        self.accidents[job] = record
                        yield job
                    else:
                        self.folder.keep(job, record)
                        yield job
            groups = again

    def _batch(self, jobs: list[Job]) -> Batch:
        points = [job.point for job in jobs]
        if jobs[0].start == "alone":
            return Batch(points, [None] * len(points))
        paths = [self.folder.weights(self._source(job)) for job in jobs]
        # The same for all batches, unless a path has outgrown its mesh.
        capacities = [p.last.capacity for (_, w), p in self.plans.items() if w == points[0].width]
        capacity = max(*capacities, *(len(path.lengths) for path in paths if path))

        def padded(rows: np.ndarray) -> np.ndarray:
            return np.pad(rows, [(0, capacity - len(rows))] + [(0, 0)] * (rows.ndim - 1))

        number, starts = self.study.problem.dtype.type, []
        for job, path in zip(jobs, paths, strict=True):
            rival = (1 - _GAIN) * self.folder.records[Job(job.point)].objective
            depth = self._source(job).point.depth
            starts.append(Start(jax.tree.map(padded, path), number(depth), number(rival)))
        return Batch(points, starts)
