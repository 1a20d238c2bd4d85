// Every message that Sinter sends to Metal and Foundation, with its types, and the constants that it passes.
#pragma once

#include <cstdint>

namespace sinter::target::metal {

struct Object;
using Id = Object*;

// MTLSize
struct Size {
  uint64_t width, height, depth;
};

// clang-format off
// The name here, the receiver's class, the selector, and the function's type.
#define SINTER_METAL_MESSAGES(X) \
  X(kNew, Class, "new", Id()) \
  X(kRetain, NSObject, "retain", Id()) \
  X(kRelease, NSObject, "release", void()) \
  X(kResponds, NSObject, "respondsToSelector:", bool(const void*)) \
  X(kFirstObject, NSArray, "firstObject", Id()) \
  X(kString, Class, "stringWithUTF8String:", Id(const char*)) \
  X(kCharacters, NSString, "UTF8String", const char*()) \
  X(kDescription, NSError, "localizedDescription", Id()) \
  X(kName, MTLDevice, "name", Id()) \
  X(kSupportsFamily, MTLDevice, "supportsFamily:", bool(int64_t)) \
  X(kHasUnifiedMemory, MTLDevice, "hasUnifiedMemory", bool()) \
  X(kWorkingSet, MTLDevice, "recommendedMaxWorkingSetSize", uint64_t()) \
  X(kLongestBuffer, MTLDevice, "maxBufferLength", uint64_t()) \
  X(kMostSharedBytes, MTLDevice, "maxThreadgroupMemoryLength", uint64_t()) \
  X(kNewQueue, MTLDevice, "newCommandQueue", Id()) \
  X(kNewBuffer, MTLDevice, "newBufferWithLength:options:", Id(uint64_t, uint64_t)) \
  X(kNewLibrary, MTLDevice, "newLibraryWithSource:options:error:", Id(Id, Id, Id*)) \
  X(kNewPipeline, MTLDevice, "newComputePipelineStateWithFunction:error:", Id(Id, Id*)) \
  X(kSetLanguage, MTLCompileOptions, "setLanguageVersion:", void(uint64_t)) \
  X(kSetFastMath, MTLCompileOptions, "setFastMathEnabled:", void(bool)) \
  X(kSetMathMode, MTLCompileOptions, "setMathMode:", void(int64_t)) \
  X(kSetMathFunctions, MTLCompileOptions, "setMathFloatingPointFunctions:", void(int64_t)) \
  X(kNewFunction, MTLLibrary, "newFunctionWithName:", Id(Id)) \
  X(kMostThreads, MTLComputePipelineState, "maxTotalThreadsPerThreadgroup", uint64_t()) \
  X(kSubgroup, MTLComputePipelineState, "threadExecutionWidth", uint64_t()) \
  X(kContents, MTLBuffer, "contents", void*()) \
  X(kGpuAddress, MTLBuffer, "gpuAddress", uint64_t()) \
  X(kCommandBuffer, MTLCommandQueue, "commandBuffer", Id()) \
  X(kComputeEncoder, MTLCommandBuffer, "computeCommandEncoder", Id()) \
  X(kBlitEncoder, MTLCommandBuffer, "blitCommandEncoder", Id()) \
  X(kCommit, MTLCommandBuffer, "commit", void()) \
  X(kWait, MTLCommandBuffer, "waitUntilCompleted", void()) \
  X(kStatus, MTLCommandBuffer, "status", uint64_t()) \
  X(kError, MTLCommandBuffer, "error", Id()) \
  X(kStartTime, MTLCommandBuffer, "GPUStartTime", double()) \
  X(kEndTime, MTLCommandBuffer, "GPUEndTime", double()) \
  X(kEndEncoding, MTLCommandEncoder, "endEncoding", void()) \
  X(kCopy, MTLBlitCommandEncoder, "copyFromBuffer:sourceOffset:toBuffer:destinationOffset:size:", \
    void(Id, uint64_t, Id, uint64_t, uint64_t)) \
  X(kUseResources, MTLComputeCommandEncoder, "useResources:count:usage:", void(const Id*, uint64_t, uint64_t)) \
  X(kSetPipeline, MTLComputeCommandEncoder, "setComputePipelineState:", void(Id)) \
  X(kSetBytes, MTLComputeCommandEncoder, "setBytes:length:atIndex:", void(const void*, uint64_t, uint64_t)) \
  X(kSetBuffer, MTLComputeCommandEncoder, "setBuffer:offset:atIndex:", void(Id, uint64_t, uint64_t)) \
  X(kSetSharedBytes, MTLComputeCommandEncoder, "setThreadgroupMemoryLength:atIndex:", void(uint64_t, uint64_t)) \
  X(kDispatch, MTLComputeCommandEncoder, "dispatchThreadgroups:threadsPerThreadgroup:", void(Size, Size))

#define SINTER_METAL_CONSTANTS(X) \
  X(MTLLanguageVersion3_1, 196609) X(MTLMathModeSafe, 0) X(MTLMathFloatingPointFunctionsPrecise, 1) \
  X(MTLResourceStorageModeShared, 0) X(MTLResourceUsageRead, 1) X(MTLResourceUsageWrite, 2) \
  X(MTLCommandBufferStatusCompleted, 4) X(MTLCommandBufferStatusError, 5) \
  X(MTLGPUFamilyApple7, 1007) X(MTLGPUFamilyApple9, 1009)
// clang-format on

#define SINTER_CONSTANT(name, value) constexpr int k##name = value;
SINTER_METAL_CONSTANTS(SINTER_CONSTANT)
#undef SINTER_CONSTANT

}  // namespace sinter::target::metal
