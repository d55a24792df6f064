"""The simulated GPU. The thread that opens it is the feeder, and logs as `gpuN`."""

import ctypes
import os

import phases

SYNC_FLAGS = {"spin": 1, "yield": 2, "block": 4}
OUT_OF_MEMORY = 2


class Gpu:
    def __init__(self, index=None, sync="spin"):
        self.index = int(os.environ["GPU"]) if index is None else index
        phases.begin(f"gpu{self.index}")
        self.cuda = ctypes.CDLL(os.environ["CUDA"])
        self.allocations = []
        self.call("cuInit", 0)
        self.context = ctypes.c_void_p()
        self.call("cuCtxCreate_v2", ctypes.byref(self.context), SYNC_FLAGS[sync], self.index)
        self.buffer = self.allocate(256 << 20)
        self.step()

    def call(self, name, *arguments):
        status = getattr(self.cuda, name)(*arguments)
        if status == OUT_OF_MEMORY:
            raise MemoryError(name)
        assert status == 0, f"{name} returned {status}"

    def window(self):
        return phases.Window(self.index)

    def launch(self, seconds):
        duration = ctypes.c_uint64(int(seconds * 1e6))
        parameters = (ctypes.c_void_p * 1)(ctypes.addressof(duration))
        self.call("cuLaunchKernel", None, 1, 1, 1, 1, 1, 1, 0, None, parameters, None)

    def synchronize(self, label="gpu"):
        with phases.doing(label):
            self.call("cuStreamSynchronize", None)

    def step(self, seconds=0.02):
        self.launch(seconds)
        self.synchronize()

    def allocate(self, size):
        pointer = ctypes.c_uint64()
        with phases.doing("vram_alloc"):
            self.call("cuMemAlloc_v2", ctypes.byref(pointer), ctypes.c_size_t(size))
        return pointer

    def grow(self, size):
        """Holds more memory, and starts again when the card is full."""
        try:
            self.allocations.append(self.allocate(size))
        except MemoryError:
            phases.enter("cpu")
            while self.allocations:
                self.call("cuMemFree_v2", self.allocations.pop())

    def load_module(self):
        with phases.doing("driver"):
            self.call("cuModuleLoadData", ctypes.byref(ctypes.c_void_p()), b"image")

    def copy_in_and_out(self, host):
        size = ctypes.c_size_t(len(host))
        with phases.doing("driver"):
            self.call("cuMemcpyHtoD_v2", self.buffer, host, size)
            self.call("cuMemcpyDtoH_v2", host, self.buffer, size)
