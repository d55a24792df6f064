// Preloaded, this makes a CPU build of llama-server hold the simulated GPU that CUDA names, and keep
// it busy while it decodes.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdint.h>
#include <stdlib.h>
#include <time.h>

static void *cuda;

__attribute__((constructor)) static void hold_gpu(void) {
    void *context;
    unsetenv("LD_PRELOAD");
    cuda = dlopen(getenv("CUDA"), RTLD_NOW);
    if (!cuda) abort();
    int (*init)(unsigned) = dlsym(cuda, "cuInit");
    int (*create)(void **, unsigned, int) = dlsym(cuda, "cuCtxCreate_v2");
    if (init(0) || create(&context, 0, 0)) abort();
}

static uint64_t now_us(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000 + time.tv_nsec / 1000;
}

// The size of llama.h's llama_batch, which is passed by value.
struct batch {
    int32_t tokens;
    void *arrays[6];
};

// A kernel's length is known only afterwards, so the GPU is one decode behind.
int32_t llama_decode(void *context, struct batch batch) {
    int32_t (*decode)(void *, struct batch) = dlsym(RTLD_NEXT, "llama_decode");
    int (*launch)(void *, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,
                  void *, void **, void **) = dlsym(cuda, "cuLaunchKernel");
    uint64_t start_us = now_us();
    int32_t result = decode(context, batch);
    uint64_t duration_us = now_us() - start_us;
    if (launch(NULL, 1, 1, 1, 1, 1, 1, 0, NULL, (void *[]){&duration_us}, NULL)) abort();
    return result;
}
