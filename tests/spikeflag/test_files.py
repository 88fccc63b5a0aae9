"""`spikeflag flag` on each format and structure."""

import tarfile
from pathlib import Path

import h5py
import numpy as np
import pytest
from astropy.io import fits
from pyuvdata import UVData, UVFlag

import spikeflag
from observations.formats import measurement_set
from observations.formats.uvdata import offline_and_quiet
from runtime.files import jobs
from tests import telescopes as made
from tests.telescopes import band, grid, noise, simple_ms, sky, visibilities


def flags_of(cli, path, *options):
    cli("flag", path, *options)
    return spikeflag.read_flags(f"{path}.flags.h5")


def expected(values, together=True):
    """For the rows of `grid`."""
    flags = spikeflag.flag(values.reshape(-1, 3, *values.shape[1:]).transpose(1, 3, 0, 2))
    return (flags | together & flags.any(1, keepdims=True)).transpose(2, 0, 3, 1).reshape(values.shape)


def test_plain_arrays_in_every_container(cli):
    data = np.stack([sky(seed)[0] for seed in range(4)]).reshape(2, 2, 64, 96)
    np.save("mes données.npy", np.asfortranarray(data.astype(">c16")))
    np.savez("a.npz", other=data[0], vis=data)
    with h5py.File("a.h5", "w") as handle:
        handle["deep/vis"] = data
    for words in ["mes données.npy"], ["a.npz", "--column", "vis"], ["a.h5"]:
        cli("flag", *words, "-o", "out.npy")
        assert np.array_equal(np.load("out.npy"), spikeflag.flag(data))
    assert "name one with --column" in cli.refusal("flag", "a.npz")


def test_single_dish_formats_and_their_channel_masks(cli):
    values = (abs(sky(0)[0]) * 3 + 20).astype(np.uint8)
    hertz = 1e6 * (1500.0 - np.arange(values.shape[1]))[::-1]
    wanted, untimed = (spikeflag.flag(values[:, ::-1], frequencies=hertz, integration=s)[:, ::-1] for s in (1e-3, None))
    assert np.array_equal(
        flags_of(cli, made.write_filterbank(Path("a.fil"), values), "--channel-mask", "k.txt"), wanted
    )
    assert np.flatnonzero(np.loadtxt("k.txt") == 0).tolist() == [32]
    cli("flag", "a.fil", "--channel-mask", "k.txt", "--mask-style", "presto")
    assert Path("k.txt").read_text() == "63\n"
    assert np.array_equal(flags_of(cli, made.write_psrfits(Path("b.fits"), values[:, None])), wanted)
    fits.writeto("c.fits", values.T, fits.Header({"CTYPE2": "FREQ", "CRVAL2": 1.5e9, "CDELT2": -1e6}))
    assert np.array_equal(flags_of(cli, "c.fits"), untimed.T)
    fits.writeto("d.fits", values)
    assert "--frequency-first or --time-first" in cli.refusal("flag", "d.fits")


@pytest.mark.parametrize("name", ["a.ms", "a.uvh5", "a.uvfits", "a.uv"])
def test_visibility_formats_agree_and_pyuvdata_reads_our_uvflag(cli, name):
    values = visibilities()
    values[60, 50, 1] = 80
    made.write_uv(Path(name), values)
    before = made.digest(Path(name))
    assert np.array_equal(flags_of(cli, name, "--separate-polarisations"), expected(values, False))
    figures = cli.json("flag", name, "--uvflag", "u.h5")["files"][0]
    assert (
        figures["total"] == figures["new"] == expected(values).sum() == spikeflag.read_flags(f"{name}.flags.h5").sum()
    )
    with offline_and_quiet():
        assert np.array_equal(UVFlag("u.h5").flag_array, expected(values))
    assert made.digest(Path(name)) == before


def test_a_burst_lands_only_in_its_own_window_field_and_scan(cli):
    groups = [(window, field, scan) for scan in (1, 2) for field in (0, 1) for window in (0, 1)]
    rows = [row for k, group in enumerate(groups) for row in grid(20, 2, *group, start=200 * (k // 2))]

    def cells(first, count, channels):
        values = (noise(first, count, channels, 2) + 9) * 10 ** (first // 20 % 5)
        values[10:11] *= 1 + 30 * (first == 100)
        return values

    made.write_ms(Path("a.ms"), rows, [band(13), band(64) + 1e8], cells, windows=[1, 0])
    flags = flags_of(cli, "a.ms")
    assert (flags[0].shape, flags[1].shape) == ((80, 13, 2), (80, 64, 2))
    assert flags[1][50].all() and flags[0].sum() + flags[1].sum() < 128 + 20
    for options, found in [("--window", 0), True], [("--window", 1), False], [("--field", "field1"), False]:
        assert flags_of(cli, "a.ms", *options)[1][50].all() == found
    assert "no field 'feild1'; did you mean 'field1'" in cli.refusal("flag", "a.ms", "--field", "feild1")
    assert "windows of different sizes" in cli.refusal("flag", "a.ms", "-o", "x.npy")
    assert "did you mean 'DATA'" in cli.refusal("flag", "a.ms", "--column", "data")


def test_descending_frequencies_give_reversed_flags_and_protection(cli):
    values, protect = visibilities(), ("--protect", "1402.0-1402.2 MHz")
    rising = flags_of(cli, simple_ms(Path("a.ms"), values), *protect)
    falling = flags_of(
        cli, simple_ms(Path("b.ms"), values[:, ::-1].copy(), frequencies=band(64)[::-1].copy()), *protect
    )
    assert np.array_equal(rising, falling[:, ::-1])
    assert np.flatnonzero(~rising.any((0, 2))).tolist() == [20, 21, 22]


def test_flags_follow_shuffled_rows_and_no_state_crosses_a_gap(cli):
    rng, values = np.random.default_rng(0), np.concatenate([visibilities(), 100 * visibilities()])
    rows = np.array(grid(48) + grid(48, start=1080))
    rows[:, 0] += rng.uniform(-1, 1, len(rows))
    kept = rng.permutation(np.flatnonzero((rows[:, 0] < 1000) | (rows[:, 1] == 0)))  # one baseline stops at the gap
    wanted = np.concatenate([expected(part) for part in np.split(values, 2)])
    assert np.array_equal(flags_of(cli, simple_ms(Path("a.ms"), values[kept], rows[kept])), wanted[kept])


def test_consecutive_files_continue_one_stream(cli):
    values = visibilities()
    simple_ms(Path("a.ms"), values[:30])
    simple_ms(Path("b.ms"), values[30:], grid(38, start=100))
    cli("flag", "a.ms", "b.ms", "--continuous")
    assert np.array_equal(np.vstack([spikeflag.read_flags(f"{n}.ms.flags.h5") for n in "ab"]), expected(values))


@pytest.mark.parametrize("rows", [1, 7, 50])
def test_reads_are_bounded_and_their_size_changes_no_flag(cli, monkeypatch, rows):
    sizes, samples, values = [], measurement_set.WindowTable.samples, visibilities()
    values[-1, -1] = 90
    monkeypatch.setattr(jobs, "BLOCK_BYTES", rows * 64 * 2 * 8)
    monkeypatch.setattr(
        measurement_set.WindowTable, "samples", lambda t, r, c: sizes.append(len(r)) or samples(t, r, c)
    )
    flags = flags_of(cli, simple_ms(Path("a.ms"), values))
    assert np.array_equal(flags, expected(values)) and flags[-1, -1].all() and max(sizes) <= max(rows, 3)


def test_one_bad_file_is_reported_and_the_rest_are_done(cli):
    for name in "good.npy", "cut.npy":
        np.save(name, sky(0)[0])
    made.write_uvh5(Path("cut.uvh5"))
    made.write_filterbank(Path("cut.fil"), np.ones((9, 64), np.uint8))
    largest = max(simple_ms(Path("cut.ms")).glob("*TSM*"), key=lambda path: path.stat().st_size)
    for path in Path("cut.npy"), Path("cut.uvh5"), Path("cut.fil"), largest:
        path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    Path("notes.txt").write_text("hello")
    ended = cli.run("flag", "cut.npy", "cut.uvh5", "cut.fil", "cut.ms", "notes.txt", "absent.ms", "good.npy")
    assert (
        ended.code == 1 and ended.err.count("cut short") == 4 and "no format" in ended.err and "not exist" in ended.err
    )
    assert [path.name for path in Path().glob("*flags*")] == ["good.npy.flags.h5"]


def test_no_output_overwrites_data(cli):
    for name in "a.npy", "b.npy":
        np.save(name, sky(0)[0])
    assert "is an input" in cli.refusal("flag", "a.npy", "-o", "a.npy")
    assert "is not an array of flags" in cli.refusal("flag", "a.npy", "-o", "b.npy")
    assert "written twice" in cli.refusal("flag", "a.npy", "b.npy", "-o", "c.npy")
    assert np.array_equal(np.load("a.npy"), np.load("b.npy"))


def test_names_from_the_file_stay_text_in_the_report(cli):
    cli("flag", simple_ms(Path("a.ms"), names=["<script>x</script>", r"$\bad{$", "é"]), "--report", "r.html")
    page = Path("r.html").read_text()
    assert "<script>" not in page and "&lt;script&gt;" in page and page.count("data:image/png") == 6


def test_every_real_file_is_flagged(cli, data):
    files = sorted((data / "radio").iterdir())
    figures = cli.json("flag", *files, "-o", ".")["files"]
    assert len(figures) == len(files) >= 13
    assert all(each["new_share"] < 0.2 for each in figures)


@pytest.mark.parametrize(
    ("name", "some"), [("zen.2458116.30448.HH.uvh5", []), ("zen.2458043.40141.xx.HH.XRAA.uvh5", ["--antenna", "24&25"])]
)
def test_real_hera_flags_are_equal_on_lava_and_find_orbcomm(cli, data, name, some):
    for backend in "fast", "lava":  # which takes minutes for the whole of the second file
        cli("flag", data / "radio" / name, "-o", f"{backend}.npy", "--backend", backend, *some)
    assert np.array_equal(np.load("fast.npy"), np.load("lava.npy")) and np.load("fast.npy").any()
    cli("flag", data / "radio" / name, "-o", "all.npy")
    flags = np.load("all.npy")
    with h5py.File(data / "radio" / name) as handle:
        mhz = handle["Header/freq_array"][()].ravel() / 1e6
    shares = flags.reshape(len(flags), len(mhz), -1).mean((0, 2))
    assert shares[abs(mhz - 137.5) < 0.6].max() > 0.5 and np.median(shares[(mhz > 152) & (mhz < 168)]) < 0.02


@pytest.mark.parametrize("model", ["default", "frugal"])
def test_the_humps_of_a_real_bandpass_are_kept_when_the_axes_are_known(cli, data, model):
    for path in (data / "radio").glob("zen.2458099*"):
        found = cli.json("flag", path, "-o", "flags.npy", "--model", model)["files"][0]
        assert found["new"] < 0.01 * found["samples"]


def test_real_flags_in_place_are_read_back_by_pyuvdata(cli, data):
    with tarfile.open(next((data / "radio").glob("day2*"))) as archive:
        archive.extractall(filter="data")
    before = made.contents(path := next(Path().glob("*.ms")))
    total = cli.json("flag", path, "--in-place")["files"][0]["total"]
    with offline_and_quiet():
        assert UVData.from_file(str(path), run_check=False).flag_array.sum() == total
    assert made.contents(path) == before
