"""`estimate_rank` on teachers whose rank is known."""

import geodesics as geo
from geodesics_bench import problems
from geodesics_bench.harness import Findings, Row

# Dimension, rank and seed. Each rank meets four of the five dimensions.
TEACHERS = [(10 + 5 * ((rank + seed) % 5), rank, seed) for rank in range(1, 6) for seed in range(4)]


def teacher(dimension: int, rank: int, seed: int, samples: int = 1000, effort: float = 1) -> Row:
    inputs, targets, *_ = (side[:samples] for side in problems.teacher(dimension, rank, seed))
    estimate = geo.estimate_rank(inputs, targets, effort=effort)
    last = estimate.evidence.isel(depth=-1)
    return {
        "dimension": dimension,
        "true rank": rank,
        "seed": seed,
        "rank": estimate.rank,
        "low": estimate.low,
        "high": estimate.high,
        "confident": estimate.confident,
        "depth": float(last.depth),
        "threshold": float(last.threshold),
        "test error": float(last.test_error),
        "PCA": estimate.pca_rank,
        "linear fit": estimate.regression_rank,
    }


def tally(found: Findings) -> Findings:
    rows = found.rows

    def right(column: str) -> int:
        return sum(row[column] == row["true rank"] for row in rows)

    summary = {
        "cases": len(rows),
        "right": right("rank"),
        "confident": sum(row["confident"] for row in rows),
        "confident and wrong": sum(r["confident"] and r["rank"] != r["true rank"] for r in rows),
        "PCA right": right("PCA"),
        "linear fit right": right("linear fit"),
        "most seconds": max(row["seconds"] for row in rows),
    }
    return Findings(summary=summary)
