// The host harness: libraries that stand in for a GPU's software when they are preloaded. One is for NVIDIA's driver,
// NVRTC and cuBLASLt, and one for Metal and the Objective-C runtime.
//
// They run a kernel's very text as C++, with groups of 32 lanes, real barriers and a sanitizer. The real NVRTC compiles
// each CUDA kernel too, and Metal's are compiled with their address spaces on. Work waits in the queue until something
// waits for it, and misuse ends the process. They prove nothing about speed. The variable HARNESS holds any of these:
//
//   memory=BYTES         allocations fail beyond this; for Metal, it is the recommended working set
//   lose_after=COUNT     the device is lost after that many launches, command buffers or submissions
//   spoil_matrices, spoil_shuffles
//   flush_subnormals     kernels read subnormal operands as zero, and flush subnormal results (x86-64 only)
//
// Also for Vulkan. These affect the kernels whose source has WORD, and need a kernel cache of their own:
//   drop_stores=WORD                 all stores to device memory are dropped
//   drop_aligned_stores=WORD         only the vector stores
//   drop_unaligned_stores=WORD       only the scalar stores of a kernel that also has vector accesses
//   drop_row_constant_stores=WORD    only the stores of a value that is constant along a row
//
// For CUDA:
//   compile_only         kernels are not run and copies give zeros, so the self-check must have been passed before
//   log=FILE             gets a line for each kernel and architecture: its name, registers, spills and mma instructions
//
// For Metal:
//   m1                   the chip is an M1 on macOS 14, and not an M3 Max on macOS 15
//   sources=FOLDER       gets each library's source
//   log=FILE             gets a line for each command buffer that has run, with its dispatches' numbers of instances
//   no_leaks             all objects must have been released when the process ends
//   spoil_layout         the lanes hold other elements of a matrix than usual
//   miscompile=WORD, reject=WORD, few_threads=WORD    what befalls the kernels whose source has that word
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "group.h"

#define HARNESS_API extern "C" __attribute__((visibility("default"))) int

namespace harness {

// What follows the word's equals sign, if the word is there.
std::optional<std::string> option(const std::string& word);
void require(bool condition, const char* rule);

// A shared library, or nothing if the compiler fails. `command` is the compiler and its own flags.
std::string compile_for_host(std::vector<std::string> command, const std::string& source, std::string& log);
void* load(std::string_view binary);

// What a compiled kernel exports.
struct HostKernel {
  void (*enter)(Group* group, const void* arguments);
  unsigned threads, argument_bytes, shared_bytes;
  unsigned char* shared;  // with a guard of as many bytes after it
};
void run_instances(const HostKernel& kernel, unsigned instances, const void* arguments);

}  // namespace harness
