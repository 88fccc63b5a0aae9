"""Worked examples of the paper's equations, and what holds for every scheme."""

import itertools
import sys

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from coding.classes import Classes
from coding.patches import Patches, divisively_normalised
from coding.schemes import find_scheme

SCHEMES = ["latency", "rate", "delta", "delta-exposure", *(f"step-forward-{m}" for m in ("first", "direct", "latency"))]


def scheme(name, exposure=4, **settings):
    return find_scheme(name)(1 if name == "delta" else exposure, **settings)


def trains(coding, values):
    """One channel's rows, as a text of steps for each wire."""
    spikes = coding.encode(np.array(values, np.float32)[None, :, None], np.random.default_rng(0))[0, ..., 0]
    return [" ".join("".join(str(int(s)) for s in row) for row in wire) for wire in spikes.transpose(2, 0, 1)]


def test_latency_is_linear_or_logarithmic():
    assert trains(scheme("latency"), [1, 0.75, 0.5, 0.25, 0]) == ["1000 0100 0010 0001 0000"]
    assert trains(scheme("latency", logarithmic=True), [1, 0.25, 0.11, 0.1]) == ["1000 1000 0010 0000"]


def test_rate_fires_with_the_intensity_as_its_chance():
    assert [row.count("1") / 1000 for row in trains(scheme("rate", 1000), [0, 0.3, 1])[0].split()] == pytest.approx(
        [0, 0.3, 1], abs=0.04
    )
    counts = np.arange(20)[None, None, :, None, None] < np.array([15, 16])
    assert scheme("rate", 20).decode(counts).ravel().tolist() == [False, True]
    assert scheme("rate", 20).target(np.array([[[True, False]]])).sum(2).ravel().tolist() == [16, 4]


def test_delta_has_a_wire_for_each_sign():
    values = [0.05, 0.5, 0.55, 0.1]
    assert trains(scheme("delta"), values) == ["0 1 0 0", "0 0 0 1"]
    assert trains(scheme("delta-exposure", 2), values) == ["00 11 00 00", "00 00 00 11"]


def test_step_forward_follows_by_one_threshold_a_row():
    values = [0.3, 0.55, 0.55, 0.55, 0, 0, 0]
    events = ["0 1 1 0 0 0 0", "0 0 0 0 1 1 1", "0 1 1 1 1 0 0", "0 0 0 0 0 0 1"]
    for name, (no, yes) in {"first": ("000", "100"), "direct": ("000", "111"), "latency": ("001", "100")}.items():
        assert trains(scheme(f"step-forward-{name}", 3), values) == [
            wire.translate({ord("0"): no, ord("1"): yes}) for wire in events
        ]


def test_latency_decoding_ignores_the_last_step_and_its_loss_is_squared_time():
    spikes = np.eye(5, 4, dtype=bool).T[None, None, :, None]
    assert scheme("latency").decode(spikes).ravel().tolist() == [True, True, True, False, False]
    target = scheme("latency").target(np.ones((1, 1, 5), bool))
    loss = scheme("latency").loss(torch.tensor(spikes * 1.0), torch.tensor(target * 1.0))
    assert (16 * loss).ravel().tolist() == [0, 1, 4, 9, 16]


def test_divisive_normalisation_subtracts_the_mean_of_three():
    x = np.array([[0.3, 0.6, 0.0], [0.9, 0.2, 0.5]], np.float32)
    assert divisively_normalised(x, None) == pytest.approx(np.array([[0, 0, 0], [0.5, 0, 0.3]]))


@given(st.sampled_from(SCHEMES), st.integers(1, 64), st.integers(0, 999))
def test_decoding_a_target_gives_back_the_mask_at_no_loss(name, exposure, seed):
    mask, coding = np.random.default_rng(seed).random((2, 9, 5)) < 0.4, scheme(name, exposure)
    target = coding.target(mask)
    assert np.array_equal(coding.decode(target), mask)
    assert not coding.loss(torch.tensor(target * 1.0), torch.tensor(target * 1.0)).any()
    assert coding.loss(torch.tensor(coding.target(~mask) * 1.0), torch.tensor(target * 1.0)).any()


@given(st.sampled_from(SCHEMES), st.integers(1, 40), st.integers(1, 30), st.lists(st.integers(0, 40), max_size=4))
def test_patches_of_any_image_in_any_chunks_give_equal_spikes(name, times, channels, cuts):
    coding = Patches(scheme=name, exposure=1 if name == "delta" else 3, rows=8, channels=8, low=0.2, high=1.5)
    image, codec = np.random.default_rng(times).gamma(1, size=(times, channels)).astype("f4"), coding.codec(channels)
    pieces = [codec.push(image[a:b]) for a, b in itertools.pairwise([0, *sorted(cuts), 40])]
    whole = coding.codec(channels).push(image * 2**20, True)
    assert np.array_equal(np.concatenate([*pieces, codec.push(image[:0], True)]), whole)
    assert np.array_equal(coding.codec(channels, times).push(np.vstack([image, image])), np.vstack([whole, whole]))


@given(st.integers(1, 40), st.integers(1, 30))
def test_stitching_puts_each_sample_back(times, channels):
    coding = Patches(normalise=False, rows=8, channels=8, low=0.2, high=1.5)
    image, codec = np.random.default_rng(times).gamma(1, size=(times, channels)).astype("f4"), coding.codec(channels)
    pieces = [codec.decode(piece) for piece in np.array_split(codec.push(image, True), 3)]
    assert np.array_equal(np.concatenate(pieces), coding.intensities(image) > 0.375)


@given(st.integers(1, 70), st.integers(1, 70), st.integers(1, 9))
def test_a_tracked_background_gives_the_same_spikes_in_any_pieces(times, channels, pieces):
    coding = Patches(rows=8, channels=8, low=0.5, high=2.5, normalised_share=0.75, tracker={})
    image = np.random.default_rng(times).gamma(1, size=(times, channels)).astype("f4")
    codec, whole = coding.codec(channels), coding.codec(channels).push(image, True)
    live = [codec.push(rows) for rows in np.array_split(image, pieces)] + [codec.push(image[:0], True)]
    assert np.array_equal(np.concatenate(live), whole)
    assert np.array_equal(coding.codec(channels, times).push(np.tile(image, (2, 1)), True), np.tile(whole, (2, 1)))
    assert np.array_equal(codec.decode(whole), coding.intensities(image) > 0.375)


def test_stations_side_by_side_stay_in_view_under_a_share_of_normalisation():
    image = np.random.default_rng(0).normal(100, 1, (64, 256)).astype("f4")
    image[:, 100:112] += 300
    x = Patches(low=1, high=2.5, normalised_share=0.75, tracker={}).intensities(image)
    assert x[:, 100:112].min() == 0.75 and x[:, :90].mean() < 0.02


def test_an_installed_package_adds_a_scheme(tmp_path, monkeypatch):
    (tmp_path / "plugged.py").write_text(
        "from coding.schemes import Scheme\n"
        "class Step(Scheme, name='step'):\n"
        "    def encode(self, x, rng): return (x[:, :, None, None] > 0.5) & (self.steps == 0)\n"
    )
    (info := tmp_path / "plugged-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: plugged\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[spikeflag.schemes]\nstep = plugged:Step\n")
    monkeypatch.setattr(sys, "path", [str(tmp_path), *sys.path])
    assert trains(Patches(scheme="step", exposure=2).spikes, [0.2, 0.7]) == ["00 10"]


def test_first_spikes_and_rates_for_classes():
    def fired(coding, values):
        return coding.spikes(coding.levels(np.array([values])))[0].T

    first = Classes(exposure=4, sample_shape=(3,))
    assert fired(first, np.array([255, 128, 0], np.uint8)).tolist() == [[1, 0, 0, 0], [0, 0, 1, 0], [0, 0, 0, 0]]
    rate = Classes(encoder="rate", exposure=100, sample_shape=(3,), signed=True, full_scale=2)
    assert fired(rate, [0.5, -2.0, 0.0]).sum(1).tolist() == [25, 0, 0, 100, 0, 0]


def test_counts_win_then_earliness_and_smoothing_favours_the_end():
    spikes = np.array([[[0, 1], [1, 0], [0, 0]], [[0, 1], [1, 0], [1, 0]], [[1, 0], [1, 0], [0, 1]]], bool)
    assert Classes(exposure=3, classes=2).decode(spikes).argmax(1).tolist() == [1, 0, 0]
    assert Classes(exposure=3, classes=2, smoothing=0).decode(spikes).argmax(1).tolist() == [0, 0, 1]
