"""Conditioning along time: a running level, slope and noise for each channel, which interference does not drag."""

import numpy as np

from coding.conditioning import state as at
from coding.conditioning.medians import median_down
from coding.conditioning.state import FEW_LEVELS, HALO, ONE, RING, SHARP
from coding.conditioning.tuning import Tuning
from coding.conditioning.windows import mirror, sum4
from spikeflag_base.arrays import Floats
from spikeflag_base.kernels import kernel
from spikeflag_base.lanes import LANES, bits, clip, load, magnitude, maximum, minimum, store, where

_CLIPPED, _CAPPED, _SMOOTHED, _CAPPED_4 = at.SCRATCH[:4]


@kernel
def begin(s: Floats, first: Floats, count: int, n: int, work: Floats, p: Tuning) -> None:
    """Start a stream from medians of its first `count` rows."""
    for row in range(at.KNOWN_LINE):
        for f in range(0, s.shape[1], LANES):
            store(s, (row, f), 0.0)
    for f in range(HALO, HALO + n, LANES):
        c = f - HALO
        for i in range(count):
            store(work, (i, 0), load(first, (i, c)))
        level = median_down(work, count)
        known = level == level
        step, seen = where(known, np.inf, np.inf), where(known, 0.0, 0.0)
        for i in range(count):
            sample = load(first, (i, c))
            change = magnitude(sample - load(first, (max(i - 1, 0), c)))
            step = where(change > 0, minimum(change, step), step)
            seen += where(sample == sample, 1.0, 0.0)
            store(work, (i, 0), magnitude(sample - level))
        noise = median_down(work, count) * (1.48 * count / max(count - 1.0, 1.0))
        if p.know_quantisation:  # the median of a few levels can lie a whole deviation from their mean
            excess, repeats = where(known, 0.0, 0.0), where(known, 0.0, 0.0)
            for i in range(count):
                sample = load(first, (i, c))
                excess += where(magnitude(sample - level) < step * 1.5, sample - level, 0.0)
                if i:
                    repeats += where(sample == load(first, (i - 1, c)), 1.0, 0.0)
            level += where(repeats > 0, excess / seen, 0.0)
            store(s, (at.REPEATS, f), repeats / maximum(seen - 1, 1.0))
        store(s, (at.LEVEL, f), where(known, level, 0.0))
        store(s, (at.NOISE, f), where(known, noise, 0.0))
        store(s, (at.QUANTUM, f), step)
        store(s, (at.N_SAMPLES, f), minimum(seen * (16.0 / count), p.first_trust))
        store(s, (at.PREVIOUS, f), np.nan)
        store(s, (at.RED_NOISE, f), 1.0)
        store(s, (at.SHARED_NOISE, f), 1.0)
        for slot in range(RING):
            store(s, (at.SAMPLE + slot, f), where(known, level, 0.0))


@kernel
def turn(s: Floats, n: int) -> None:
    """Face forwards again after running backwards through the first rows."""
    for f in range(HALO, HALO + n, LANES):
        slope = load(s, (at.SLOPE, f))
        store(s, (at.LEVEL, f), load(s, (at.LEVEL, f)) - slope)
        store(s, (at.SLOPE, f), 0 - slope)
        store(s, (at.PREVIOUS, f), np.nan)
        for row in range(at.EVIDENCE, at.EVIDENCE + RING):
            store(s, (row, f), 0.0)


@kernel
def coast(s: Floats, n: int, t: int) -> None:
    """Stand in for row `t`, which lies past the end of the stream."""
    for f in range(HALO, HALO + n, LANES):
        for ring in at.Z, at.EVIDENCE, at.BOX:
            store(s, (ring + t % RING, f), 0.0)
        store(s, (at.JUMP + t % RING, f), np.inf)


@kernel
def _triangle(s: Floats, row: int, f: int, stride: int) -> Floats:
    """Weights 1 2 3 4 3 2 1. Unlike a box's, their spectrum is never negative, so feedback through them is stable."""
    inner = load(s, (row, f - stride)) + load(s, (row, f + stride))
    middle = load(s, (row, f - 2 * stride)) + load(s, (row, f + 2 * stride))
    outer = load(s, (row, f - 3 * stride)) + load(s, (row, f + 3 * stride))
    return (load(s, (row, f)) * 4 + inner * 3) + (middle * 2 + outer)


@kernel
def measure(s: Floats, x: Floats, n: int, t: int, quantised: bool, p: Tuning) -> None:
    """Take row `t`: keep its scores and its evidence, and decide how much each sample may teach the tracker."""
    slot, sharp = t % RING, SHARP if p.skip_bands else np.inf
    for f in range(HALO, HALO + n, LANES):
        sample = load(x, f - HALO)
        valid = sample == sample
        residual = where(valid, sample - load(s, (at.LEVEL, f)), 0.0)
        own = clip(residual * load(s, (at.PER_NOISE, f)), -1e6, 1e6)
        z = clip((residual - load(s, (at.TO_BACKGROUND, f))) * load(s, (at.PER_SPREAD, f)), -1e6, 1e6)
        z = where(valid, z * minimum(load(s, (at.N_SAMPLES, f)) * 0.25, 1.0), 0.0)
        held = clip(z, -3.0, p.z_cap)
        evidence = held * p.linear + (held * held - 1) * p.square
        if quantised:  # samples of a few bits cannot stray far, so their evidence is in their mean
            linear = held * 0.7 + maximum(held * held - 4, 0.0) * p.square
            evidence = where(load(s, (at.QUANTISED, f)) > FEW_LEVELS, linear, evidence)
        evidence = where(valid, evidence, 0.0)
        over_baseline = (residual - load(s, (at.TO_BASELINE, f))) * load(s, (at.PER_BASELINE, f))
        store(s, (at.BASELINE + slot, f), where(valid, over_baseline, 0.0))
        over_past = (residual + load(s, (at.MOVED, f))) * load(s, (at.PER_PAST, f))
        store(s, (at.OVER_PAST + slot, f), where(valid, over_past, 0.0))
        store(s, (at.SAMPLE + slot, f), where(valid, sample, load(s, (at.LEVEL, f))))
        store(s, (at.Z + slot, f), z)
        store(s, (at.EVIDENCE + slot, f), evidence)
        store(s, (_CAPPED, f), minimum(evidence, p.crowd_cap))

        change, step = magnitude(sample - load(s, (at.PREVIOUS, f))), load(s, (at.QUANTUM, f))
        store(s, (at.QUANTUM, f), where(change > 0, minimum(change, step), step))
        store(s, (at.PREVIOUS, f), sample)
        store(s, (at.JUMP + slot, f), minimum(change * load(s, (at.PER_NOISE, f)), np.inf))

        # Outliers, and channels with evidence against them, count for little.
        calm = clip((p.busy - load(s, (at.CUSUM, f))) * p.busy_fade, 0.0, 1.0)
        usual = where(valid, clip((p.outlier - magnitude(own)) * p.outlier_fade, 0.0, 1.0), 0.0)
        store(s, (at.RESIDUAL, f), own)
        store(s, (at.WEIGHT, f), usual * maximum(calm, p.busy_own_weight))
        usual = where(load(s, (at.BAND_SHARPNESS, f)) > sharp, 0.0, usual)  # a transmitter teaches no neighbour
        store(s, (at.WEIGHTED, f), clip(own, -3.0, 3.0) * usual * maximum(calm, p.busy_shared_weight))
        store(s, (_CLIPPED, f), clip(own, -3.0, 3.0))


@kernel
def shared_residual(s: Floats, n: int, t: int, p: Tuning) -> None:
    """The residual that 31 channels share is the sky's drift if it builds up, and interference if it jumps."""
    slot = t % RING
    mirror(s, at.WEIGHTED, n, 15 * ONE)
    mirror(s, _CAPPED, n, 4 * ONE)
    for f in range(HALO - LANES, HALO + n + LANES, LANES):
        store(s, (_SMOOTHED, f), _triangle(s, at.WEIGHTED, f, ONE))
        store(s, (_CAPPED_4, f), sum4(s, _CAPPED, f, ONE))
    for f in range(HALO, HALO + n, LANES):
        store(s, (at.BOX + slot, f), (load(s, (_CAPPED_4, f - 4)) + load(s, (_CAPPED_4, f))) * 0.35)
        shared, before = _triangle(s, _SMOOTHED, f, 4 * ONE) * (1 / 256), load(s, (at.SHARED_MEAN, f))
        rise = (shared - before) * load(s, (at.PER_SHARED_NOISE, f))
        gradual = clip((p.jump - maximum(rise, rise * p.fall_as_jump)) * p.jump_fade, p.jump_weight, 1.0)
        store(s, (at.SHARED + slot, f), shared)
        store(s, (at.SHARED_MEAN, f), before + (shared - before) * gradual * p.lag_rate)
        store(s, (at.GRADUAL, f), gradual)


@kernel
def _urgency(s: Floats, sample: Floats, f: int, slot: int, p: Tuning) -> Floats:
    """High if the level fell, came home to its neighbours' or moved with the whole band, and low if it left them alone.

    Against a bright sky, a carrier can lower the amplitude too.
    """
    quiet, home = load(s, (at.JUMP + slot, f)) < p.quiet, load(s, (at.TO_NEIGHBOURS, f))
    crowd = (sum4(s, _CLIPPED, f - 28, 8 * ONE) + sum4(s, _CLIPPED, f + 4, 8 * ONE)) * (1 / 24)
    away = magnitude(sample - load(s, (at.LEVEL, f)) - home)
    lone = (away > magnitude(home) * 2) & (minimum(load(s, (_CLIPPED, f - 4)), load(s, (_CLIPPED, f + 4))) > -2.9)
    falling = where(lone, p.lone_fall_urgency, where(quiet, p.fall_urgency, p.loud_fall_urgency))
    rising = p.rise_urgency + p.crowd_urgency * maximum(crowd - 0.6, 0.0)
    urgency = where(load(s, (at.RESIDUAL, f)) < 0, falling, rising)
    return where(quiet & (away < magnitude(home) * 0.3), p.home_urgency, urgency)


@kernel
def level_shifts(s: Floats, x: Floats, n: int, t: int, freedom: float, p: Tuning) -> None:
    """A level from which the samples stay away moves to them in the end, unless `freedom` is 0."""
    mirror(s, _CLIPPED, n, 28 * ONE)
    for f in range(HALO, HALO + n, LANES):
        sample, before = load(x, f - HALO), load(s, (at.LEVEL_SHIFT, f))
        valid, far = sample == sample, magnitude(load(s, (at.RESIDUAL, f))) > p.stray
        progress = where(valid, before - before * p.stray_decay, before)
        if bits(far):
            progress = where(far, before + _urgency(s, sample, f, t % RING, p) * freedom, progress)
        shifts = valid & ((progress > 1) | (load(s, (at.N_SAMPLES, f)) == 0))
        store(s, (at.LEVEL_SHIFT, f), where(shifts, 0.5, where(progress > 1e-20, progress, 0.0)))
        store(s, (at.SHIFTS, f), where(shifts, 1.0, 0.0))


@kernel
def move_level(s: Floats, x: Floats, n: int, t: int, p: Tuning) -> None:
    """The level and its slope follow the channel's own residual, and the one that it shares."""
    for f in range(HALO, HALO + n, LANES):
        unit, gradual = 1 / load(s, (at.PER_NOISE, f)), load(s, (at.GRADUAL, f))
        gain = maximum(load(s, (at.OWN_GAIN, f)), 1 / (load(s, (at.N_SAMPLES, f)) + 1))
        shared_gain = load(s, (at.SHARED_GAIN, f))
        alone = load(s, (_CLIPPED, f)) * (load(s, (at.WEIGHT, f)) * gradual) * gain * unit
        together = load(s, (at.SHARED + t % RING, f)) * gradual * shared_gain * unit
        slope = load(s, (at.SLOPE, f))
        slope += together * shared_gain * p.shared_slope + alone * gain * p.own_slope - slope * p.slope_decay
        slope = where(magnitude(slope) > unit * 1e-6, slope, 0.0)  # subnormal numbers would be slow
        store(s, (at.SLOPE, f), slope)
        sample, level, shifts = load(x, f - HALO), load(s, (at.LEVEL, f)), load(s, (at.SHIFTS, f)) > 0
        following = where(shifts, sample, level + alone + together) + slope
        store(s, (at.LEVEL, f), following)
        step = where(load(s, (at.N_SAMPLES, f)) > 0, following - level - load(s, (at.COMMON_SLOPE, f)), 0.0)
        store(s, (at.MOVED, f), maximum(load(s, (at.MOVED, f)) + step, unit * -1.5))
        moved, offset = where(shifts, sample - level, alone), load(s, (at.TO_BACKGROUND, f))
        store(s, (at.TO_BACKGROUND, f), where(offset == 0, 0.0, offset - moved))
        store(s, (at.TO_NEIGHBOURS, f), load(s, (at.TO_NEIGHBOURS, f)) - moved)
        store(s, (at.TO_BASELINE, f), load(s, (at.TO_BASELINE, f)) - moved)


@kernel
def _towards(mean: Floats, size: Floats, rate: Floats) -> Floats:
    return mean + (clip(size, 0.01, maximum(mean, 1.0) * 3) - mean) * rate


@kernel
def learn_noise(s: Floats, x: Floats, n: int, t: int, freedom: float, p: Tuning) -> None:
    """Follow the noise, how far from white it is, and how many samples the level rests on."""
    for f in range(HALO, HALO + n, LANES):
        sample, count = load(x, f - HALO), load(s, (at.N_SAMPLES, f))
        own, noise = load(s, (at.RESIDUAL, f)), load(s, (at.NOISE, f))
        valid, first_rate = sample == sample, 1 / (count + 1)
        size = clip(magnitude(own), 1e-3, p.noise_cap) * (1 / load(s, (at.PER_NOISE, f))) * p.noise_scale
        least = where((size < noise) | (own < 0), p.noise_fall_weight, p.noise_rise_weight)
        teach = where(valid, maximum(load(s, (at.WEIGHT, f)) * load(s, (at.GRADUAL, f)), least) * freedom, 0.0)
        store(s, (at.NOISE, f), noise + (size - noise) * maximum(first_rate, p.noise_rate) * teach)
        kept = where(valid, minimum(count + 1, 64.0), where(count > 1, count - count * p.trust_decay, 0.0))
        store(s, (at.N_SAMPLES, f), where(load(s, (at.SHIFTS, f)) > 0, clip(count, 1.0, p.adopted_trust), kept))

        own_mean, rate = load(s, (at.OWN_MEAN, f)), maximum(first_rate, p.red_noise_rate) * teach
        own_mean += (load(s, (_CLIPPED, f)) - own_mean) * 0.25 + 1e-6
        shared = magnitude(load(s, (at.SHARED + t % RING, f)))
        store(s, (at.OWN_MEAN, f), own_mean)
        store(s, (at.RED_NOISE, f), _towards(load(s, (at.RED_NOISE, f)), magnitude(own_mean) * 3.3, rate))
        store(s, (at.SHARED_NOISE, f), _towards(load(s, (at.SHARED_NOISE, f)), shared * 6.1, rate))


@kernel
def observe(s: Floats, x: Floats, n: int, t: int, quantised: bool, freedom: float, p: Tuning) -> None:
    """The stages in their order, for row `t`."""
    measure(s, x, n, t, quantised, p)
    shared_residual(s, n, t, p)
    level_shifts(s, x, n, t, freedom, p)
    move_level(s, x, n, t, p)
    learn_noise(s, x, n, t, freedom, p)
