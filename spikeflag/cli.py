"""The `spikeflag` command. Each command imports what it needs when it runs, so that `--help` is quick."""

from spikeflag.commands import flagging, hardware, models, training
from spikeflag_base import terminal

app = terminal.new_app("Flag radio interference with spiking networks; train, export, prove and cost them.")
for command in (
    *(flagging.demo, flagging.flag, flagging.undo),
    *(training.simulate, training.train, training.tune, training.crossvalidate),
    *(models.evaluate, models.classify, models.verify, models.convert),
    *(hardware.report, hardware.size),
):
    app.command()(command)


def main() -> None:
    terminal.run(app)
