"""Scoring a detector on labelled images."""

import itertools
from collections.abc import Iterable
from typing import Any

import numpy as np

from observations.labelled import Image
from observations.scores import Counts
from runtime.detector import Detector, check_samples, cores
from runtime.streams import FOUND, INVALID

_BATCH = 1 << 22  # samples


def score(detector: Detector, images: Iterable[Image]) -> dict[str, Any]:
    """Invalid samples are flagged by rule, not by the network, so they are left out."""
    counts = Counts()
    for shape, equal in itertools.groupby(images, lambda image: image[0].shape):
        while batch := list(itertools.islice(equal, max(_BATCH // (shape[0] * shape[1]), 1))):
            data, truth = map(np.stack, zip(*batch, strict=True))
            verdicts = detector.judge(check_samples(data, None)[0], threads=cores())
            counts += Counts.of(verdicts == FOUND, truth, verdicts != INVALID)
    return {"samples": counts.total, **counts.summary()}
