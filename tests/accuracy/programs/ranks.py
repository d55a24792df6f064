"""Two ranks on two GPUs. Rank 1 has the work in the first argument, and rank 0 waits for it."""

import os
import sys

import decoys
import phases
import torch
import torch.distributed as dist
import work
from cuda import Gpu


def rank_main(rank, kinds):
    torch.set_num_threads(1)
    store = "file://" + os.path.join(os.environ["SCRATCH"], "rendezvous")
    dist.init_process_group("gloo", init_method=store, rank=rank, world_size=2)
    decoys.start()
    gpu = Gpu(rank)
    window = gpu.window()
    running = torch.ones(1)
    while running.item():
        if rank == 1:
            work.do(kinds)
        gpu.step(0.03)
        running.fill_(window.is_open())
        with phases.doing("peer_wait"):
            dist.all_reduce(running)
    dist.destroy_process_group()


if __name__ == "__main__":
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.multiprocessing.start_processes(rank_main, (sys.argv[1],), 2, start_method="fork")
