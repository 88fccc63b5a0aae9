"""Classifying samples with a model on a backend. The network returns to rest before each sample."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from coding.classes import Classes
from runtime.backends import Backend, open_backend
from runtime.detector import cores
from sim.direct import class_scores, sample_blocks, sample_scores, sample_spikes
from sim.model import Model, load_model

_LEAST_FOR_A_THREAD = 64  # samples


def coding_of(model: Model) -> Classes:
    if not isinstance(model.coding, Classes):
        kind = "flags interference" if model.coding else "is a bare network"
        raise ValueError(f"{model.name} {kind}, and has no classes; name a classifier, such as 'fashion-mnist'")
    return model.coding


def score_samples(model: Model, samples: Any, backend: Backend, threads: int | None = None) -> NDArray[np.float64]:
    """(sample, class) scores; the highest wins."""
    coding, network = coding_of(model), model.network
    samples = coding.checked(samples)
    if not len(samples):
        return np.zeros((0, coding.classes))
    if not backend.parallel:
        run = backend.start(network, coding.exposure)
        output = [*(run.push(sample_spikes(coding, block)) for block in sample_blocks(coding, samples)), run.finish()]
        return class_scores(coding, network, np.concatenate(output))
    parts = np.array_split(samples, max(min(threads or cores(), len(samples) // _LEAST_FOR_A_THREAD), 1))
    with ThreadPoolExecutor(len(parts)) as pool:
        each = pool.map if len(parts) > 1 else map
        return np.concatenate(list(each(lambda part: sample_scores(coding, network, part), parts)))


def classify(
    samples: Any, model: str | Path | Model = "fashion-mnist", backend: str = "fast", threads: int | None = None
) -> NDArray[np.int64]:
    """The class index of each sample. Samples come as the model's training data did: 8-bit 28 x 28 for images."""
    with open_backend(backend) as running:
        return np.asarray(score_samples(load_model(model), samples, running, threads).argmax(1))
