"""What a person loads into a notebook or a REPL, and then calls now and then."""

import decoys
import phases
import work
from cuda import Gpu

decoys.start()
gpu = Gpu()
gpu.window()
phases.enter("no_demand")


def cell():
    with phases.doing("cpu"):
        work.cpu(0.02)
        gpu.step(0.1)
