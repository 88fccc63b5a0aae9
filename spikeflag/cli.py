"""The `spikeflag` command. Each command imports what it needs when it runs, so that `--help` is quick."""

from spikeflag.commands import flagging, hardware, models
from spikeflag_base import terminal

app = terminal.new_app("Flag radio interference with spiking networks; train, export, prove and cost them.")
for command in (
    *(flagging.demo, flagging.flag, flagging.undo),
    *(models.simulate, models.train, models.evaluate, models.verify, models.convert),
    *(hardware.report, hardware.size),
):
    app.command()(command)


def main() -> None:
    terminal.run(app)
