"""`spikeflag.flag` and `Flagger`, with the default model."""

import itertools

import astropy.units
import dask.array
import numpy as np
import pytest
import xarray
from hypothesis import given
from hypothesis import strategies as st

import spikeflag
from observations.scenes import annotated, scene
from observations.scores import Counts
from runtime.detector import Detector
from runtime.scoring import score
from tests.telescopes import noise, sky, uvdata, visibilities

pytestmark = pytest.mark.filterwarnings("error")
scenes = st.builds(
    lambda *size: scene("mixed", "validation", 9, *size)[0], st.integers(0, 999), st.integers(2, 70), st.integers(2, 90)
)


def test_interference_is_found_and_the_input_is_untouched():
    vis, truth = sky(0)
    vis.flags.writeable = False
    assert Counts.of(spikeflag.flag(vis), truth).f1 > 0.97


@pytest.mark.parametrize(("model", "least"), [("default", 0.98), ("frugal", 0.97), ("paper-latency", 0.907)])
def test_bundled_models_on_unseen_hera_scenes(model, least):
    images = [scene("hera", "test", 1, index, 128, 512) for index in range(12)]
    data, truth = map(np.array, zip(*images, strict=True))
    f1 = Counts.of(spikeflag.flag(data, model), truth).f1
    assert f1 > least and score(Detector(model), images)["f1"] == f1


@given(scenes, st.lists(st.integers(0, 70), max_size=8), st.sampled_from(["default", "paper-latency"]))
def test_live_flags_equal_whole_ones_for_any_chunks(image, cuts, model):
    flagger = spikeflag.Flagger(image.shape[1], model)
    pieces = [flagger.push(image[a:b]) for a, b in itertools.pairwise([0, *sorted(cuts), 70])]
    assert np.array_equal(np.concatenate([*pieces, flagger.flush()]), spikeflag.flag(image, model))


@given(st.integers(0, 999), st.lists(st.integers(0, 60), max_size=5))
def test_live_flags_equal_whole_ones_with_axes(index, cuts):
    image, _, frequencies, integration = annotated("varied", "validation", 9, index, 60, 160)
    flagger = spikeflag.Flagger(160, frequencies=frequencies, integration=integration)
    pieces = [flagger.push(image[a:b]) for a, b in itertools.pairwise([0, *sorted(cuts), 60])]
    whole = spikeflag.flag(image, frequencies=frequencies, integration=integration)
    assert np.array_equal(np.concatenate([*pieces, flagger.flush()]), whole)


@given(st.integers(0, 99), st.lists(st.integers(0, 50), max_size=5), st.sampled_from(["default", "paper-latency"]))
def test_one_flagger_takes_many_streams(seed, cuts, model):
    data = np.stack([sky(seed + k, 50, 40)[0] for k in range(6)]).reshape(2, 3, 50, 40)
    mask = np.random.default_rng(seed).random(data.shape) < 0.05
    mask[0, 1], mask[1, 0, : seed % 30] = True, True  # a dead stream, and one that starts late
    flagger, parts = spikeflag.Flagger(40, model, protect=[(3, 4)]), itertools.pairwise([0, *sorted(cuts), 50])
    pieces = [flagger.push(data[:, :, a:b], mask[:, :, a:b]) for a, b in parts]
    with pytest.raises(ValueError, match=r"takes \(2, 3, time, 40\)"):
        flagger.push(data[0])
    whole = spikeflag.flag(data, model, mask=mask, protect=[(3, 4)])
    assert np.array_equal(np.concatenate([*pieces, flagger.flush()], 2), whole)


def test_the_lag_is_four_rows_after_sixteen_and_a_flush_starts_afresh():
    flagger = spikeflag.Flagger(96)
    for _ in range(2):
        assert [len(flagger.push(row)) for row in sky(0, 20)[0]] == [0] * 15 + [12, 1, 1, 1, 1]
        assert flagger.flush().shape == (4, 96)


@given(scenes, st.sampled_from([-20, 20]))
def test_scaling_changes_no_flag(image, power):
    assert np.array_equal(spikeflag.flag(image * np.float32(2.0**power)), spikeflag.flag(image))


@given(scenes, st.sampled_from([0, np.nan, np.inf, 1e30]), st.sampled_from(["default", "paper-latency"]))
def test_values_under_a_mask_change_nothing(image, junk, model):
    mask = np.random.default_rng(0).random(image.shape) < 0.2
    flags, spoilt = spikeflag.flag(image, model, mask=mask), np.where(mask, np.float32(junk), image)
    assert flags[mask].all() and np.array_equal(spikeflag.flag(spoilt, model, mask=mask), flags)
    assert junk == 1e30 or np.array_equal(spikeflag.flag(spoilt, model), flags)


@pytest.mark.parametrize("model", ["default", "paper-latency"])
@pytest.mark.parametrize(("streams", "times"), [(40, 7), (5, 700), (1, 3000)])
def test_streams_and_threads_do_not_affect_one_another(streams, times, model):
    data = np.stack([sky(seed, times)[0] for seed in range(streams)])
    alone = [spikeflag.flag(image, model, threads=1) for image in data]
    assert np.array_equal(spikeflag.flag(data, model, threads=3), alone)


def test_old_flags_do_not_grow():
    vis, mask = noise(0, 512, 256), np.random.default_rng(1).random((512, 256)) < 0.4
    assert spikeflag.flag(vis).mean() < 0.001
    assert spikeflag.flag(vis, mask=mask)[~mask].mean() < 0.002


@pytest.mark.parametrize("model", ["default", "paper-latency"])
@pytest.mark.parametrize(
    ("data", "share"),
    [
        (np.zeros((30, 20)), 1),
        (np.full((30, 20), np.nan), 1),
        (np.ma.masked_all((30, 20)), 1),
        (np.full((30, 20), 7), 0),
        (noise(0, 1, 64) + 9, 0),
        (noise(0, 64, 1) + 9, 0),
        (np.ones((1, 1), np.uint8), 0),
    ],
)
def test_degenerate_input(data, share, model):
    assert spikeflag.flag(data, model).mean() == pytest.approx(share, abs=0.02)
    assert spikeflag.flag(data[:0], model).shape == data[:0].shape


@pytest.mark.parametrize("model", ["default", "frugal"])
@pytest.mark.parametrize("channels", [1, 12, 13, 23, 300])
def test_constant_data_is_kept(model, channels):
    assert not spikeflag.flag(np.full((40, channels), 2.5), model).any()


@pytest.mark.parametrize("level", [1, 10, 1000])
def test_clean_fringes_survive(level):
    t, f = np.ogrid[:256, :256]
    fringes = np.exp(2j * np.pi * (t / 300 + f / 170)) + 0.4 * np.exp(2j * np.pi * (f / 400 - t / 500))
    assert spikeflag.flag(noise(0, 256, 256) + 2**0.5 * level * fringes).mean() < 0.002


@pytest.mark.parametrize("first", [0, 100])
def test_the_sky_after_a_carrier_that_lowered_it_survives(first):
    vis = noise(0, 400, 128) + 300
    vis[first : first + 60, 50:52] -= 100
    flags = spikeflag.flag(vis)[:, 50:52]
    assert flags[first + 64 :].mean() < 0.03 and flags[first : first + 60].mean() > 0.95


def test_a_faint_dispersed_pulse_survives():
    power, channels = 100 + noise(0, 200, 512).real, np.arange(512)
    power[80 + channels // 8, channels] += 1.3
    assert spikeflag.flag(power)[80 + channels // 8, channels].mean() < 0.1


def test_protection_spares_all_but_invalid_samples_and_sensitivity_trades():
    vis, truth = sky(0)
    vis[5, 31] = np.nan
    flags = spikeflag.flag(vis, protect=[(30, 33)])
    assert np.argwhere(flags[:, 30:34]).tolist() == [[5, 1]] and flags[:, 34:][truth[:, 34:]].all()
    image = scene("mixed", "validation", 9, 1, 256, 256)[0]
    low, usual, high = (spikeflag.flag(image, sensitivity=s).sum() for s in (0.1, 1, 10))
    assert low < usual < high


def test_xarray_keeps_its_labels_and_dask_stays_lazy():
    data = np.stack([sky(seed)[0] for seed in range(3)])
    wanted = spikeflag.flag(data)
    lazy = spikeflag.flag(dask.array.from_array(data, (2, 10, 50)))
    assert isinstance(lazy, dask.array.Array) and np.array_equal(lazy.compute(), wanted)
    labelled = xarray.DataArray(data.T, {"frequency": 100.0 + np.arange(96)}, ("frequency", "time", "baseline"))
    labelled.frequency.attrs["units"] = "MHz"
    flags = spikeflag.flag(labelled.chunk(baseline=1), protect="131-133MHz")
    wanted[..., 31:34] = False
    assert flags.chunks and flags.frequency.equals(labelled.frequency) and np.array_equal(flags, wanted.T)


@pytest.mark.parametrize(
    ("times", "unit"), [(np.arange(200) * 1e-3, "s"), (np.arange(200), "ms"), (np.arange(200).astype("M8[ms]"), None)]
)
def test_xarray_supplies_its_axes(times, unit):
    megahertz = 1300.0 + np.arange(100)
    data = 50 + noise(0, 200, 100).real + 20 * (abs(np.arange(200)[:, None] - 150 + np.arange(100)) < 2)
    labelled = xarray.DataArray(data, {"time": times, "freq": megahertz}, ("time", "freq"))
    labelled.freq.attrs["units"] = "MHz"
    labelled.time.attrs.update({"units": unit} if unit else {})
    wanted = spikeflag.flag(data, frequencies=megahertz * astropy.units.MHz, integration=1 * astropy.units.ms)
    assert np.array_equal(spikeflag.flag(labelled), wanted) and wanted.sum() < spikeflag.flag(data).sum() / 4


def test_uvdata_is_flagged_with_its_polarisations_together():
    made = uvdata(values := visibilities())
    made.flag_array[4, 7, 1] = True
    each = spikeflag.flag(values.reshape(48, 3, 64, 2).transpose(1, 3, 0, 2)).any(1).swapaxes(0, 1).reshape(-1, 64, 1)
    assert np.array_equal(spikeflag.flag(made), each | made.flag_array)


def test_lava_flags_alike_whole_and_live():
    vis = sky(0, 30, 40)[0]
    flagger = spikeflag.Flagger(40, backend="lava")
    live = np.concatenate([flagger.push(vis[:19]), flagger.push(vis[19:]), flagger.flush()])
    assert np.array_equal(live, spikeflag.flag(vis))


@pytest.mark.parametrize(
    ("call", "text"),
    [
        (lambda: spikeflag.flag(np.ones(5)), "add an axis"),
        (lambda: spikeflag.flag([["a"]]), "real or complex"),
        (lambda: spikeflag.flag(np.ones((4, 5)), mask=np.ones((5, 4))), "make them agree"),
        (lambda: spikeflag.flag(np.broadcast_to(1, (1, 2**18 + 1))), "the limit is 262,144"),
        (lambda: spikeflag.flag(np.full((4, 5), 1e-60)), "beyond single precision"),
        (lambda: spikeflag.flag(np.full((4, 5), 1e60j)), "beyond single precision"),
        (lambda: spikeflag.flag(np.ones((4, 5)), backend="larva"), "did you mean 'lava'"),
        (lambda: spikeflag.flag(np.ones((4, 5)), "fashion-mnist"), "is a classifier"),
        (lambda: spikeflag.flag(np.ones((4, 5)), "paper-latency", sensitivity=2), "no sensitivity"),
        (lambda: spikeflag.flag(np.ones((4, 5)), protect="1420MHz"), "no frequency axis"),
        (lambda: spikeflag.flag(np.ones((4, 5)), frequencies=np.arange(4) * 1e6), "each of the 5 channels"),
        (lambda: spikeflag.flag(np.ones((4, 5)), frequencies=1400 + np.arange(5)), "multiply MHz by 1e6"),
        (lambda: spikeflag.flag(np.ones((4, 2)), frequencies=[1e8, np.nan]), "not finite"),
        (lambda: spikeflag.Flagger(5, integration=0), "seconds from one row to the next"),
        (lambda: spikeflag.Flagger(5).push(np.ones((0, 2, 5))), "hold no stream"),
        (lambda: spikeflag.Flagger(5).push(np.ones((2, 6))), r"takes \(time, 5\)"),
        (lambda: spikeflag.classify(np.ones((2, 28, 28)), model="default"), "is no classifier"),
        (lambda: spikeflag.classify(np.ones((2, 784))), r"takes \(sample, 28, 28\)"),
        (lambda: spikeflag.classify(np.full((2, 28, 28), 0.5)), "as they are stored"),
    ],
)
def test_bad_input_names_its_remedy(call, text):
    with pytest.raises(ValueError, match=text):
        call()


def test_a_samples_class_does_not_depend_on_its_neighbours():
    images = np.random.default_rng(0).integers(256, size=(150, 7, 7), dtype=np.uint8).repeat(4, 1).repeat(4, 2)
    classes = spikeflag.classify(images, threads=2)
    assert len(set(classes)) > 1 and classes.tolist() == [spikeflag.classify(image[None])[0] for image in images]
    assert spikeflag.classify(images[:0]).shape == (0,)
