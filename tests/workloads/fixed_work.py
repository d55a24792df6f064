"""Does the same work for each line that it reads, and answers with its seconds and steps.

`fixed_work.py loader BATCH SECONDS` is a training loop on a PyTorch DataLoader with two workers.
`fixed_work.py launches RATE SECONDS` launches RATE kernels a second, and synchronizes every 10 ms.
The amount of work is set once, at the start, to last about SECONDS.
"""

import sys
import time

import common


def loader(gpu, batch):
    import torch

    class Images(torch.utils.data.Dataset):
        def __len__(self):
            return 10_000_000

        def __getitem__(self, index):
            image = torch.rand(3, 96, 96)
            return torch.nn.functional.avg_pool2d((image - image.mean()) / image.std(), 3).flip(2)

    torch.set_num_threads(1)
    batches = iter(torch.utils.data.DataLoader(Images(), batch_size=batch, num_workers=2))

    def step():
        next(batches).sum()
        gpu.step(batch * 50e-6)

    return step, 1


def launches(gpu, rate):
    count = rate // 100

    def step(filler):
        for _ in range(count):
            sum(range(filler))
            gpu.launch(0.5 / rate)
        assert gpu.cuda.cuCtxSynchronize() == 0

    filler = 100
    for _ in range(8):
        quickest = min(timed(lambda size=filler: step(size), 1) for _ in range(5))
        filler = max(1, round(filler * 0.01 / quickest))
    return lambda: step(filler), count


def timed(step, times):
    started = time.perf_counter()
    for _ in range(times):
        step()
    return time.perf_counter() - started


if __name__ == "__main__":
    shape, size, seconds = sys.argv[1:]
    step, units = {"loader": loader, "launches": launches}[shape](common.Gpu(), int(size))
    timed(step, 6)
    steps = max(1, round(float(seconds) * 10 / timed(step, 10)))
    print("ready", flush=True)
    for _ in sys.stdin:
        # Workers have filled their queues meanwhile.
        timed(step, 4)
        print(timed(step, steps), steps * units, flush=True)
