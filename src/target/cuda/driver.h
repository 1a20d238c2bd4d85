// The part of the CUDA driver API that Sinter uses. It is declared here, so that building needs no toolkit.
#pragma once

#include <cstddef>
#include <cstdint>

namespace sinter::target::cuda {

using Handle = void*;

// CUDA_KERNEL_NODE_PARAMS, in its second version.
struct KernelNode {
  Handle function;
  unsigned grid[3], block[3], shared_bytes;
  void** arguments;
  void** extra;
  Handle kernel, context;
};

enum : int { kOutOfMemory = 2, kNotReady = 600 };
enum : int { kMultiprocessors = 16, kMajor = 75, kMinor = 76, kMostSharedBytes = 97 };
enum : int { kDynamicSharedBytes = 8, kNonBlockingStream = 1, kUntimedEvent = 2 };

#define SINTER_CUDA_FUNCTIONS(X)                                                                                  \
  X(cuInit, unsigned)                                                                                             \
  X(cuDriverGetVersion, int*)                                                                                     \
  X(cuGetErrorString, int, const char**)                                                                          \
  X(cuDeviceGet, int*, int)                                                                                       \
  X(cuDeviceGetName, char*, int, int)                                                                             \
  X(cuDeviceGetAttribute, int*, int, int)                                                                         \
  X(cuDeviceTotalMem_v2, size_t*, int)                                                                            \
  X(cuDevicePrimaryCtxRetain, Handle*, int)                                                                       \
  X(cuCtxSetCurrent, Handle)                                                                                      \
  X(cuMemAlloc_v2, uint64_t*, size_t)                                                                             \
  X(cuMemFree_v2, uint64_t)                                                                                       \
  X(cuMemHostAlloc, void**, size_t, unsigned)                                                                     \
  X(cuMemFreeHost, void*)                                                                                         \
  X(cuMemcpyAsync, uint64_t, uint64_t, size_t, Handle)                                                            \
  X(cuStreamCreate, Handle*, unsigned)                                                                            \
  X(cuStreamDestroy_v2, Handle)                                                                                   \
  X(cuStreamSynchronize, Handle)                                                                                  \
  X(cuStreamQuery, Handle)                                                                                        \
  X(cuEventCreate, Handle*, unsigned)                                                                             \
  X(cuEventDestroy_v2, Handle)                                                                                    \
  X(cuEventRecord, Handle, Handle)                                                                                \
  X(cuEventSynchronize, Handle)                                                                                   \
  X(cuEventElapsedTime, float*, Handle, Handle)                                                                   \
  X(cuModuleLoadData, Handle*, const void*)                                                                       \
  X(cuModuleUnload, Handle)                                                                                       \
  X(cuModuleGetFunction, Handle*, Handle, const char*)                                                            \
  X(cuFuncSetAttribute, Handle, int, int)                                                                         \
  X(cuLaunchKernel, Handle, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, Handle, void**, \
    void**)                                                                                                       \
  X(cuGraphCreate, Handle*, unsigned)                                                                             \
  X(cuGraphDestroy, Handle)                                                                                       \
  X(cuGraphAddKernelNode_v2, Handle*, Handle, const Handle*, size_t, const KernelNode*)                           \
  X(cuGraphInstantiateWithFlags, Handle*, Handle, uint64_t)                                                       \
  X(cuGraphExecDestroy, Handle)                                                                                   \
  X(cuGraphLaunch, Handle, Handle)

// Each returns a CUresult, which is 0 on success.
struct Driver {
#define SINTER_DECLARE(name, ...) int (*name)(__VA_ARGS__) = nullptr;
  SINTER_CUDA_FUNCTIONS(SINTER_DECLARE)
#undef SINTER_DECLARE
};

// Throws Absent if there is no driver.
const Driver& driver();
// Throws if the result is not success.
void check(int result);

}  // namespace sinter::target::cuda
