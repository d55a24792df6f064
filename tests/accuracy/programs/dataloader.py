"""A PyTorch loop on a DataLoader: WORKERS KINDS [relay | one-slow]."""

import itertools
import queue
import sys
import threading

import decoys
import phases
import torch
import work
from cuda import Gpu

WORKERS, KINDS, OPTIONS = int(sys.argv[1]), sys.argv[2], sys.argv[3:]


class Samples(torch.utils.data.Dataset):
    def __len__(self):
        return 1_000_000

    def __getitem__(self, index):
        if "one-slow" in OPTIONS and torch.utils.data.get_worker_info().id != 2:
            work.cpu(0.01)
        else:
            work.do(KINDS, 0.06 * max(WORKERS, 1))
        return torch.full((3, 32, 32), float(index))


def begin_worker(number):
    phases.begin(f"worker{number}", "rest")


def batches(loader):
    if WORKERS == 0:
        yield from loader
    # Batches are dealt to the workers in turn, and taken in the same order.
    for worker in itertools.cycle(range(WORKERS)):
        with phases.doing(f"stage:worker{worker}"):
            batch = next(loader)
        yield batch


def relayed(source):
    """What the pin-memory thread does, which PyTorch starts only for a real device."""
    copies, closed = queue.Queue(2), threading.Event()

    def relay():
        phases.begin("relay", "rest")
        while not closed.is_set():
            copies.put(next(source).clone())
        copies.put(None)

    threading.Thread(target=relay, daemon=True).start()
    try:
        while True:
            with phases.doing("stage:relay"):
                batch = copies.get()
            yield batch
    except GeneratorExit:
        # A thread that is inside PyTorch when the interpreter ends aborts the process.
        closed.set()
        while copies.get() is not None:
            pass


if __name__ == "__main__":
    torch.set_num_threads(1)
    gpu = Gpu()
    loader = torch.utils.data.DataLoader(
        Samples(), batch_size=2, num_workers=WORKERS, worker_init_fn=begin_worker
    )
    source = batches(iter(loader))
    decoys.start()
    if "relay" in OPTIONS:
        source = relayed(source)
    next(source)
    window = gpu.window()
    while window.is_open():
        next(source)
        gpu.step()
    source.close()
