import numpy as np
import pytest

from fabriclab.engine import jit
from fabriclab.engine.histogram import Histogram


def test_histogram_quantiles_match_sorting():
    values = np.random.default_rng(0).lognormal(0, 3, 100_000)
    histogram = Histogram()
    for part in np.split(values, 4):
        histogram.add(part)
    assert histogram.quantile(0.99) == pytest.approx(np.quantile(values, 0.99), rel=0.005)


def test_a_change_to_any_kernel_changes_the_cache_key(tmp_path):
    (tmp_path / "family").mkdir()
    keys = set()
    for source in ("x = 1", "x = 2"):
        (tmp_path / "family" / "kernels.py").write_text(source)
        keys.add(jit.sources_digest(tmp_path))
    assert len(keys) == 2


def test_no_cache_where_nothing_is_writable(write, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", write("a file, not a folder"))
    assert jit.cache_folder.__wrapped__() is None
