from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from geodesics._cli.task import read_task


@pytest.fixture
def save(tmp_path):
    """Arrays as NPZ; a data frame, text or bytes as CSV."""

    def save(content):
        path = tmp_path / ("data.npz" if isinstance(content, dict) else "data.csv")
        if isinstance(content, dict):
            np.savez(path, **content)
        elif isinstance(content, pd.DataFrame):
            content.to_csv(path, index=False)
        else:
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return save


@pytest.fixture
def read(save):
    def read(content, targets="kind", **changes):
        options = dict.fromkeys(["inputs", "categorical", "loss", "decimal"])
        options |= {"drop_missing": False, "test_fraction": 0, "seed": 0}
        path = content if isinstance(content, Path) else save(content)
        return read_task(path, targets, **options | changes)

    return read


@pytest.fixture
def birds():
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "beak": rng.normal(40, 5, 40).round(2),
            "mass": rng.normal(4000, 600, 40).round(1),
            "kind": rng.choice(["grèbe", "Möwe", "tern"], 40),
            "y": rng.normal(10, 2, 40).round(3),
        }
    )
