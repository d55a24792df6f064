"""A PyTorch training loop whose DataLoader workers do the work named in the first argument.

With `blocking` after that, it sleeps while its kernels run.
It prints the times at which the loop starts and ends.
"""

import sys
import time

import common
import torch


class Samples(torch.utils.data.Dataset):
    def __len__(self):
        return 1_000_000

    def __getitem__(self, index):
        common.load(sys.argv[1])
        return torch.full((3, 32, 32), float(index))


if __name__ == "__main__":
    gpu = common.Gpu(flags=common.BLOCKING_SYNC if "blocking" in sys.argv[2:] else 0)
    loader = torch.utils.data.DataLoader(Samples(), num_workers=2)
    batches = iter(loader)
    # After the fork: a worker must not inherit a lock that a decoy holds while it connects.
    common.start_decoys()
    next(batches)
    print(time.time(), flush=True)
    for _ in zip(common.for_a_while(), batches, strict=False):
        gpu.step()
    print(time.time())
