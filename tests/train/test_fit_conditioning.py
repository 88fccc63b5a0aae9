"""The search for the conditioning's constants, and the crops that the detector is trained on."""

from pathlib import Path

import numpy as np
import pytest

from coding.bands import Bands
from coding.conditioning.tuning import STAGES, Tuning
from sim.model import Model, load_model
from train.fit_conditioning import fit, varied
from train.recipe import load_recipe
from train.tasks.crops import Crops, Example

SMALL = load_recipe("frugal").changed(data={"scenes": {"mixed": 16}, "validation_share": 0.9, "sizes": [[48, 96]]})


def test_a_varied_coding_is_valid_and_keeps_its_wires_and_stages():
    rng, coding = np.random.default_rng(0), Bands()
    for _ in range(300):
        coding = varied(coding, rng)
    assert coding != Bands() and all(getattr(coding.tuning, name) for name in STAGES)
    assert all(np.array_equal(np.sign(coding.edges[name]), np.sign(edges)) for name, edges in Bands().edges.items())


def test_the_search_mends_spoilt_constants():
    model = load_model("frugal")
    spoilt = Bands(tuning=Tuning(noise_scale=1.0, own_noise_share=0.5, square=0.8))
    result = fit(Model(model.network, spoilt), SMALL, 60, lambda *_: None)
    assert result.kept and result.loss < 0.97 * result.loss_before


def test_the_command_writes_a_recipe_that_can_be_trained(cli):
    SMALL.save(Path("small.toml"))
    figures = cli.json("fit-conditioning", "frugal", "small.toml", "--trials", "20")
    fitted = load_recipe("fitted.toml")
    assert fitted.layers == SMALL.layers and (fitted.coding != SMALL.coding) == (figures["kept"] > 0)
    with pytest.raises(ValueError, match="no conditioning to fit"):
        fit(load_model("paper-latency"), SMALL, 1, print)


def test_crops_favour_what_is_doubtful_and_their_weights_undo_that():
    labels = np.zeros((2, 256, 256), np.uint8)
    labels[0, 64:192, 100:108] = 1
    crops = Crops([Example(np.zeros((256, 256, 2), np.uint64), each) for each in labels], (16, 16))
    batch = crops.draw(np.random.default_rng(0), 8000)
    shares = (batch.labels == 1).mean((0, 2))
    assert shares.mean() > 4 * labels.mean() and (shares * batch.weights).mean() == pytest.approx(
        labels.mean(), rel=0.2
    )
