"""What both bundled detectors must find, and what they must keep, over a range of each kind."""

import numpy as np
import pytest

import spikeflag
from observations.scenes import scene
from observations.scenes.sky import DISPERSION_S, bell
from tests.telescopes import noise

pytestmark = [pytest.mark.filterwarnings("error"), pytest.mark.parametrize("model", ["default", "frugal"])]
TIME, CHANNEL = np.ogrid[:300, :400]


def power(seed, times=300, channels=400, level=200):
    return level + np.random.default_rng(seed).normal(size=(times, channels))


def assert_finds(flags, truth, share=0.95, false=0.005):
    truth = np.broadcast_to(truth, flags.shape)
    assert flags[truth].mean() >= share and flags[~truth].mean() <= false


@pytest.mark.parametrize("strength", [10, 1e4])
@pytest.mark.parametrize(("first", "width"), [(30, 20), (120, 70), (200, 150), (340, 60)])
@pytest.mark.parametrize("rows", [(0, 300), (0, 90), (120, 300)])
def test_wide_bands(model, strength, first, width, rows):
    truth = (first <= CHANNEL) & (first + width > CHANNEL) & (rows[0] <= TIME) & (rows[1] > TIME)
    assert_finds(spikeflag.flag(noise(1, 300, 400) + strength * truth * np.exp(1j * TIME**2), model), truth, false=0.01)


@pytest.mark.parametrize(("times", "channels"), [(1, 768), (40, 16384), (100, 64)])
def test_television_at_any_resolution(model, times, channels):
    truth = abs(np.linspace(0, 1, channels) - 0.6) < 0.1
    bandpass = 2 + np.cos(np.linspace(0, 4, channels))
    assert_finds(spikeflag.flag((power(2, times, channels) + 1500 * truth) * bandpass, model), truth, false=0.02)


@pytest.mark.parametrize("rows", [15, 70])
def test_a_satellite_that_fades_in(model, rows):
    envelope = 300 * bell((TIME - 170) / rows) * (abs(CHANNEL - 100) < 45)
    flags = spikeflag.flag(power(3) + envelope, model)
    assert flags[envelope > 8].mean() > 0.95 and flags[envelope < 0.1].mean() < 0.005


def test_as_much_is_found_with_an_interferometers_axes_as_without(model):
    images, truth = map(np.array, zip(*(scene("plain", "validation", 3, k, 384, 256) for k in range(12)), strict=True))
    timed = spikeflag.flag(images, model, frequencies=np.linspace(120e6, 180e6, 256), integration=10.0)
    assert timed[truth].mean() > spikeflag.flag(images, model)[truth].mean() - 0.01


def test_short_narrow_streams_of_noise_are_kept(model):
    assert spikeflag.flag(noise(16, 600, 40, 32), model).mean() < {"default": 3e-4, "frugal": 5e-4}[model]


def test_a_passband_is_no_transmitter(model):
    passband = 1e-3 + (abs(CHANNEL - 200) < 160) * np.exp(-CHANNEL / 300)
    assert spikeflag.flag(power(4) * passband, model).mean() < 0.01


@pytest.mark.parametrize(("count", "strength"), [(6, 100), (16, 1e5)])
def test_crowded_carriers_keep_their_gaps(model, count, strength):
    crowd = count > CHANNEL % 130
    truth = crowd & (np.cos(TIME / (5 + CHANNEL % 11) + 2 * CHANNEL) > 0.2)
    flags = spikeflag.flag(power(5) + strength * truth, model)
    assert flags[truth].mean() > 0.99 and flags[crowd & ~truth].mean() < 0.02


@pytest.mark.parametrize(("rows", "left"), [(1, 0.5), (4, 0.9), (25, 0.01), (70, 0.1)])
def test_dips_and_dropouts(model, rows, left):
    truth = (TIME >= 140) & (140 + rows > TIME)
    assert_finds(spikeflag.flag(power(6) - 200 * (1 - left) * truth, model), truth)


@pytest.mark.parametrize("factor", [0.6, 0.97, 1.02, 1.3, 2])
def test_a_gain_step_costs_few_rows(model, factor):
    assert spikeflag.flag(power(7) * np.where(TIME >= 130, factor, 1), model).mean() < 6 / 300


@pytest.mark.parametrize(("rows", "factor"), [(12, 1.3), (30, 0.7), (30, 50), (150, 4)])
def test_good_data_is_kept_when_the_gain_comes_back(model, rows, factor):
    flags = spikeflag.flag(power(15) * np.where((TIME >= 60) & (60 + rows > TIME), factor, 1), model)
    assert flags[60 + rows :].mean() < 0.005


@pytest.mark.parametrize(("height", "rows"), [(10, 6), (60, 12), (300, 30)])
def test_a_source_in_the_beam_is_kept_and_a_carrier_across_it_is_not(model, height, rows):
    source = height * bell((TIME - 150) / rows) * (1.2 - CHANNEL / 1000)
    assert_finds(spikeflag.flag(power(8) + source + 40 * (CHANNEL == 222), model), CHANNEL == 222)


@pytest.mark.parametrize("channels", [1, 2, 4, 7])
@pytest.mark.parametrize("strength", [30, 1e6])
def test_blips_in_very_few_channels(model, channels, strength):
    truth = np.zeros((30, 200, channels), bool)
    truth[:, 77, -1] = True
    assert_finds(spikeflag.flag(noise(9, *truth.shape) + strength * truth, model), truth)


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
@pytest.mark.parametrize("bits", [1, 2, 4])
def test_few_bits(model, bits, dtype):
    truth = (abs(TIME - 200) < 2) | ((abs(CHANNEL - 90) < 2) & (abs(TIME - 100) < 50))
    levels = np.floor(power(10, level=0) / (0.4 if bits == 4 else 1) + 2 ** (bits - 1) + 99 * truth)
    assert_finds(spikeflag.flag(levels.clip(0, 2**bits - 1).astype(dtype), model), truth, 0.85)


def test_channels_that_wander_are_flagged_for_most_of_the_time(model):
    data = power(11, 6000, 96)
    data[:, 50:54] += 0.6 * np.cos(np.arange(6000) / 400)[:, None]
    assert np.flatnonzero(spikeflag.flag(data, model).mean(0) > 0.5).tolist() == [50, 51, 52, 53]


@pytest.mark.parametrize("level", [2, 300])
def test_a_sky_that_moves_for_a_long_time_is_no_wander(model, level):
    t = np.arange(2000)[:, None]
    fringes = np.exp(2j * np.pi * CHANNEL / 150) + 0.5 * np.exp(2j * np.pi * (t / 9000 - CHANNEL / 90))
    assert spikeflag.flag(noise(14, 2000, 400) + level * fringes, model).mean() < 0.002


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(("measure", "rows", "height"), [(20, 0.8, 20), (150, 1, 5), (400, 2, 1000), (400, 8, 6)])
def test_a_dispersed_pulse_is_kept_and_one_that_sweeps_up_is_not(model, order, measure, rows, height):
    hertz = np.linspace(1.6e9, 1.2e9, 256)[::order]
    delay = DISPERSION_S * measure * (hertz**-2 - 1.6e9**-2) / 1e-3
    pulse = bell((np.arange(700)[:, None] - 80 - delay) / rows)
    data = power(12, 700, 256) + height * pulse
    down, up = (spikeflag.flag(data, model, frequencies=axis, integration=1e-3) for axis in (hertz, hertz[::-1]))
    assert np.average(down, weights=pulse) < 0.05
    assert rows > 2 or np.average(up, weights=pulse) > 0.4


@pytest.mark.parametrize(("rest", "height", "speed"), [(1420.406e6, 30, 40), (6668.519e6, 3000, 2), (22235.08e6, 5, 3)])
def test_a_spectral_line_is_kept_and_what_comes_and_goes_on_it_is_not(model, rest, height, speed):
    speeds = np.linspace(-900, 900, 400)
    spectrum, hertz = 1 + height / 200 * bell((speeds - 60) / speed), rest * (1 + speeds / 3e5)
    truth = ((spectrum.argmax() == CHANNEL) & (abs(TIME - 200) < 5)) | (CHANNEL == 20)
    flags = spikeflag.flag((power(13) + 25 * truth) * spectrum, model, frequencies=hertz)
    assert flags[truth].mean() > 0.95 and flags[~truth & (spectrum > 1.001)].mean() < 0.02
