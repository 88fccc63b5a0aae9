"""Running a model on data: the backends, the flagging pipeline and the Lava process graph."""
