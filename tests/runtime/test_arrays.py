"""The bundled array model, on inputs of the tests' own making."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import spikeflag
from observations.scenes.arrays import array_scene
from observations.scenes.telescope import noise, turns


class Array:
    """Noise under a fringing, unpolarised source."""

    def __init__(self, antennas=14, sky=1.0, hands=(0, 1, 2, 3), times=48, channels=112, autos=False):
        self.rng, self.hands = np.random.default_rng(antennas), np.array(hands)
        self.one, self.two = np.triu_indices(antennas, 0 if autos else 1)
        self.t, self.f = np.arange(times)[:, None, None], np.arange(channels)
        self.vis = noise(self.rng, times, len(self.one), channels, len(hands))
        self.vis += (sky * self.fringe(0.002, 0.004))[..., None] * np.isin(hands, (0, 3))
        self.vis[:, self.one == self.two] = self.vis[:, self.one == self.two].real + 200 * np.isin(hands, (0, 3))
        self.truth = np.zeros(self.vis.shape[:3], bool)

    def fringe(self, rate, delay):
        each = self.rng.normal(size=(3, self.two.max() + 1))
        start, rate, delay = (
            (x[self.one] - x[self.two])[:, None] * size for x, size in zip(each, (9, rate, delay), strict=True)
        )
        return turns(start + rate * self.t + delay * self.f)

    def add(self, amplitude, times, channels, baselines=slice(None)):
        feeds, where = turns(self.rng.random((self.two.max() + 1, 2))), np.zeros_like(self.truth)
        where[times, baselines, channels] = True
        hands = feeds[self.one][:, self.hands // 2] * feeds[self.two][:, self.hands % 2].conj()
        self.vis += np.float32(amplitude) * (self.fringe(0.05, 0.03) * where)[..., None] * hands[:, None]
        self.truth |= where
        return self

    def of(self, *antennas):
        return np.isin(self.one, antennas) | np.isin(self.two, antennas)

    def flags(self, **options):
        return spikeflag.flag_visibilities(self.vis, self.one, self.two, **options)

    def check(self, found=0.9, false=0.006, baselines=slice(None), **options):
        flags, truth = self.flags(**options)[..., 0][:, baselines], self.truth[:, baselines]
        assert (not truth.any() or flags[truth].mean() >= found) and flags[~truth].mean() <= false


SPELL, ALWAYS = slice(22, 36), slice(None)


@pytest.mark.parametrize(
    ("sky", "hands", "amplitude"), [(0, (0, 1, 2, 3), 0.5), (30, (0, 1, 2, 3), 0.7), (1, (0, 3), 0.9), (1, (0,), 1.2)]
)
def test_a_band_that_no_single_stream_shows(sky, hands, amplitude):
    array = Array(sky=sky, hands=hands).add(amplitude, SPELL, slice(30, 50))
    array.check()
    assert array.flags(model="default")[array.truth].mean() < 0.5


@pytest.mark.parametrize("amplitude", [1, 30, 1e4])
@pytest.mark.parametrize(
    ("times", "channels"), [(ALWAYS, slice(60, 85)), (ALWAYS, 40), (30, ALWAYS), (slice(0, 9), slice(8, 20))]
)
def test_strength_is_no_hindrance(amplitude, times, channels):
    Array().add(amplitude, times, channels).check()


@pytest.mark.parametrize("amplitude", [5, 300])
def test_flags_stay_on_the_baselines_that_are_hit(amplitude):
    array = Array()
    near = (array.one < 5) & (array.two < 5)
    array.add(amplitude, SPELL, slice(10, 14), near).add(amplitude, SPELL, slice(50, 54), array.of(9))
    flags = array.add(amplitude, SPELL, 90, 40).flags()[..., 0]
    for channels in slice(10, 14), slice(50, 54), 90:
        own, truth = flags[SPELL, :, channels], array.truth[SPELL, :, channels]
        assert own[truth].mean() > 0.85 and own[~truth].mean() < 0.06


@pytest.mark.parametrize("sky", [0, 1, 30, 1000])
def test_the_sky_and_an_unpolarised_line_are_kept(sky):
    array = Array(sky=sky)
    array.vis[..., ::3] += (4 * array.fringe(0.002, 0.004) * np.exp(-(((array.f - 70) / 2.5) ** 2)))[..., None]
    flags = array.flags()
    assert flags.mean() < 0.002 and flags[:, :, 67:74].mean() < 0.02


def test_known_and_protected_lines_are_kept_and_what_passes_there_is_not():
    array = Array(hands=(0,)).add(5, ALWAYS, 56)
    hertz = 1420.4e6 + 2e5 * (array.f - 56)
    assert array.flags()[:, :, 56].mean() > 0.9 and array.flags(frequencies=hertz)[:, :, 56].mean() < 0.1
    assert array.add(30, SPELL, 54).flags(frequencies=hertz)[SPELL, :, 54].mean() > 0.9
    assert not array.flags(protect=[(50, 60)])[:, :, 50:61].any()


@pytest.mark.parametrize("hands", [(0, 3), (0,)])
def test_without_cross_hands_nothing_is_missed_that_a_single_stream_shows(hands):
    array = Array(sky=1, hands=hands)
    near = ~array.of(*range(5, 16))
    array.vis[SPELL, near, 40:44] += 40
    alone = array.flags(model="default")
    assert alone[SPELL, near, 40:44].mean() > 0.9 and array.flags()[alone].all()


def test_dead_loud_and_wild_antennas_spoil_no_other():
    array = Array().add(0.8, SPELL, slice(30, 50))
    array.vis[:, array.of(2)] = 0
    array.vis[:, array.of(5)] *= 1e4
    array.vis[:, array.of(8)] *= np.where(array.rng.random((48, 1, 112, 1)) < 0.02, np.float32(50), np.float32(1))
    array.check(baselines=~array.of(2, 5, 8))
    assert array.flags()[:, array.of(2)].all()


def test_old_flags_come_back_hide_their_values_and_do_not_grow():
    array = Array().add(1, SPELL, slice(30, 50))
    mask = array.rng.random(array.vis.shape) < 0.4
    mask[:3], mask[:, :, 100:103], mask[10:20, array.of(3)] = True, True, True
    flags = array.flags(mask=mask)
    array.vis[mask] = 1e9
    assert np.array_equal(flags, array.flags(mask=mask)) and flags[mask].all()
    assert flags[array.truth].mean() > 0.9 and flags[~mask & ~array.truth[..., None]].mean() < 0.005


def test_what_does_not_matter():
    array = Array().add(1, SPELL, slice(30, 50))
    vis, one, two, flags = array.vis, array.one, array.two, array.flags(threads=1)
    for same in (
        spikeflag.flag_visibilities(vis, 7 * one + 100, 7 * two + 100, threads=3),
        spikeflag.flag_visibilities(np.asfortranarray(vis.astype(complex)), one, two),
    ):
        assert np.array_equal(same, flags)
    order, names = array.rng.permutation(len(one)), ["RR", "LL", "RL", "LR"]
    for nearly in (
        spikeflag.flag_visibilities(vis * np.float32(2.0**-70), one, two),
        spikeflag.flag_visibilities(vis[..., [0, 2, 1, 3]].conj(), two, one),
        spikeflag.flag_visibilities(vis[..., [0, 3, 1, 2]], one, two, polarisations=names),
        spikeflag.flag_visibilities(vis[:, order], one[order], two[order])[:, np.argsort(order)],
    ):
        assert (nearly != flags).mean() < 1e-3


def test_separate_polarisations_and_sensitivity():
    array = Array()
    array.vis[SPELL, :, 40:44, 3] += 5 * noise(array.rng, 14, len(array.one), 4)
    assert array.flags()[SPELL, :, 40:44].mean() > 0.9
    apart = array.flags(separate_polarisations=True)[SPELL, :, 40:44]
    assert apart[..., 3].mean() > 0.9 and apart[..., :3].mean() < 0.05
    assert array.flags(sensitivity=0.05).sum() < array.flags(sensitivity=20).sum()


def test_autocorrelations_get_their_antennas_flags_and_their_own():
    array = Array(autos=True)
    autos = np.flatnonzero(array.one == array.two)
    array.add(0.8, SPELL, slice(30, 50)).vis[40, autos[3], 80, 0] += 50
    flags = array.flags()
    assert flags[SPELL, autos, 30:50].mean() > 0.9 and flags[40, autos[3], 80].all() and flags[40, :, 80].mean() < 0.05


@pytest.mark.parametrize("options", [{"antennas": 3}, {"channels": 8}])
def test_too_small_an_array_is_judged_by_stream(options):
    array = Array(**options).add(20, SPELL, 5)
    alone = spikeflag.flag(array.vis.transpose(1, 3, 0, 2)).any(1).swapaxes(0, 1)
    assert alone.any() and np.array_equal(array.flags()[..., 2], alone)


def test_under_a_bright_sky_with_no_cross_hands_nothing_that_each_stream_shows_is_lost():
    array = Array(antennas=6, sky=30, hands=(0, 3)).add(6, SPELL, slice(30, 50))
    flags, alone = array.flags(), array.flags(model="default")
    assert alone.any() and (flags >= alone).all()


@pytest.mark.parametrize("value", [0, 1, np.nan, 1e-38, 1e-30, 3e38])
@pytest.mark.parametrize("times", [0, 1, 2, 20])
def test_degenerate_data_gives_no_warning(value, times):
    vis = np.full((times, 10, 32, 2), value, np.complex64)
    with np.errstate(all="raise", under="ignore"):
        flags = spikeflag.flag_visibilities(vis, *np.triu_indices(5, 1))
    assert flags.shape == vis.shape
    assert 0 < value < 1e-30 or (flags == (not value > 0)).all()  # the docs promise nothing for a smaller unit


@settings(max_examples=15)
@given(st.integers(0, 999), st.sampled_from([1, 5, 17, 40]), st.sampled_from([16, 50, 300]), st.booleans())
def test_live_flags_equal_those_of_the_whole(seed, times, channels, autos):
    scene, rng = array_scene("test", 1, seed, max(times, 2), channels, 5), np.random.default_rng(seed)
    vis, one, two = scene.vis[:times], scene.antenna1, np.where(autos & (np.arange(10) == 0), 0, scene.antenna2)
    mask = rng.random(vis.shape) < 0.01
    mask[: rng.choice([0, 0, 3])] = True
    flagger, cuts = spikeflag.VisibilityFlagger(one, two, *vis.shape[2:]), np.sort(rng.integers(0, times + 1, 6))
    for _ in range(2):
        live = [flagger.push(*part) for part in zip(np.split(vis, cuts), np.split(mask, cuts), strict=True)]
        assert np.array_equal(
            np.concatenate([*live, flagger.flush()]), spikeflag.flag_visibilities(vis, one, two, mask=mask)
        )


def test_live_flags_trail_by_four_integrations():
    array = Array(antennas=5)
    flagger = spikeflag.VisibilityFlagger(array.one, array.two, 112, 4)
    assert [len(flagger.push(integration)) for integration in array.vis[:20]] == [0] * 16 + [13, 1, 1, 1]
    assert len(flagger.flush()) == 4


def test_lava_gives_the_same_flags(lava):
    array = Array(antennas=4, times=20, channels=16).add(4, slice(8, 12), slice(5, 8))
    flags = array.flags(backend=lava)
    assert flags.any() and np.array_equal(flags, array.flags())


@pytest.mark.parametrize(
    ("change", "text"),
    [
        ({"vis": np.ones((4, 6, 32))}, "time, baseline, frequency, polarisation"),
        ({"antenna2": [1, 2]}, "one number for each baseline"),
        ({"antenna1": [0] * 5, "antenna2": [1] * 5}, "with 5 baselines"),
        ({"antenna1": list("abcdef")}, "whole numbers"),
        ({"polarisations": ["XX"]}, "name each once"),
        ({"polarisations": ["XX", "ZZ"]}, "'ZZ' is not a polarisation"),
        ({"vis": np.full((4, 6, 32, 2), 1e60j)}, "beyond single precision"),
        ({"model": "fashion-mnist"}, "a classifier"),
    ],
)
def test_refusals(change, text):
    one, two = np.triu_indices(4, 1)
    with pytest.raises(ValueError, match=text):
        spikeflag.flag_visibilities(**{"vis": np.ones((4, 6, 32, 2), "c8"), "antenna1": one, "antenna2": two} | change)


def test_the_array_model_is_refused_for_one_stream():
    with pytest.raises(ValueError, match="flag_visibilities"):
        spikeflag.flag(np.ones((8, 8)), model="array")
