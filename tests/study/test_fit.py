from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fabriclab as fl
from toys import Link, Route

STORED = Path(__file__).parents[1] / "stored"


def ping_pong(seed, noise=0.02):
    sizes = 4.0 ** np.arange(11)
    scatter = np.random.default_rng(seed).lognormal(0, noise, len(sizes))
    return pd.DataFrame({"size": sizes, "time": (2e-6 + sizes / 5e9) * scatter})


def test_a_simulated_nic_is_recovered():
    nic = fl.Rnic(capacity=300, ways=4, peak_rate="70 Mop/s", miss_penalty="45 ns")
    measured = fl.sweep(nic, method="simulate", connections=np.geomspace(32, 8192, 12))
    fit = fl.fit(fl.Rnic, measured[["connections", "message_rate"]])
    assert fit.model.ways == 4
    assert (fit.model.capacity, fit.model.miss_penalty * 1e9) == pytest.approx((300, 45), rel=0.02)
    assert not fit.undetermined
    assert "slots was fixed at 1" in repr(fit)


def test_intervals_cover_the_truth():
    estimates = [fl.fit(Link, ping_pong(seed)).estimates["bandwidth"] for seed in range(30)]
    assert sum(each.low <= 5e9 <= each.high for each in estimates) >= 25
    assert all(each.high < 1.15 * each.low for each in estimates)


def test_the_left_out_error_sees_an_outlier_in_full():
    data = ping_pong(0, noise=0)
    data.loc[5, "time"] *= 2
    assert fl.fit(Link, data).score.held_out_worst == pytest.approx(0.5, abs=1e-3)


def test_what_the_data_cannot_determine_is_named():
    assert fl.fit(Link, ping_pong(0).head(3)).undetermined == ["bandwidth"]
    both = fl.fit(Route(**{"link.size": 0}), pd.DataFrame({"time": [1e-5] * 4}), free="latency")
    assert set(both.undetermined) == {"link.latency", "latency"}


def test_a_fixed_parameter_stays():
    fit = fl.fit(Link, ping_pong(0), latency="2 us")
    assert (fit.model.latency, list(fit.estimates)) == (2e-6, ["bandwidth"])


def test_fits_are_saved_whole(tmp_path):
    data = pd.concat([ping_pong(0).assign(host="a"), ping_pong(1).head(3).assign(host="b")])
    fits = fl.fit(Link, data, by="host")
    fits.save(tmp_path / "fit.json")
    loaded = fl.load_fit(tmp_path / "fit.json")
    pd.testing.assert_frame_equal(loaded.to_frame(), fits.to_frame())
    pd.testing.assert_frame_equal(loaded["a"].data, fits["a"].data)
    assert loaded["a"].model.settings() == fits["a"].model.settings()


def test_a_version_1_fit_opens():
    fit = fl.load_fit(STORED / "fit_v1.json")
    assert (fit.model.capacity, fit.estimates["capacity"].low, len(fit.data)) == (158, 135, 8)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version": 1', '"version": 99', "upgrade fabriclab"),
        ('"score"', '"scar"', "damaged"),
        ('"rnic"', '"os:system"', "not defined"),
        ("{", "", "not a saved fit"),
    ],
)
def test_a_bad_saved_fit_is_refused(write, old, new, message):
    with pytest.raises(fl.FabriclabError, match=message):
        fl.load_fit(write((STORED / "fit_v1.json").read_text().replace(old, new, 1)))
