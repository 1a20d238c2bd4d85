// An open Vulkan device, and the functions that Sinter calls on it.
#pragma once

#define VK_NO_PROTOTYPES
#include <vulkan/vulkan_core.h>

#include "target/gpu/device.h"

namespace sinter::target::vulkan {

// clang-format off
#define SINTER_VULKAN_FUNCTIONS(X) \
  X(vkDestroyInstance) X(vkEnumeratePhysicalDevices) X(vkEnumerateDeviceExtensionProperties) \
  X(vkGetPhysicalDeviceProperties2) X(vkGetPhysicalDeviceFeatures2) X(vkGetPhysicalDeviceMemoryProperties) \
  X(vkGetPhysicalDeviceQueueFamilyProperties) X(vkCreateDevice) X(vkDestroyDevice) X(vkGetDeviceQueue) \
  X(vkCreateBuffer) X(vkDestroyBuffer) X(vkGetBufferMemoryRequirements) X(vkAllocateMemory) X(vkFreeMemory) \
  X(vkBindBufferMemory) X(vkMapMemory) X(vkGetBufferDeviceAddress) X(vkCreateShaderModule) X(vkDestroyShaderModule) \
  X(vkCreatePipelineLayout) X(vkDestroyPipelineLayout) X(vkCreatePipelineCache) X(vkDestroyPipelineCache) \
  X(vkGetPipelineCacheData) X(vkCreateComputePipelines) X(vkDestroyPipeline) X(vkCreateCommandPool) \
  X(vkDestroyCommandPool) X(vkAllocateCommandBuffers) X(vkBeginCommandBuffer) X(vkEndCommandBuffer) \
  X(vkCmdBindPipeline) X(vkCmdPushConstants) X(vkCmdDispatch) X(vkCmdCopyBuffer) X(vkCmdPipelineBarrier) \
  X(vkCmdResetQueryPool) X(vkCmdWriteTimestamp) X(vkCreateQueryPool) X(vkDestroyQueryPool) X(vkGetQueryPoolResults) \
  X(vkCreateSemaphore) X(vkDestroySemaphore) X(vkWaitSemaphores) X(vkGetSemaphoreCounterValue) X(vkQueueSubmit)
// clang-format on

// Throws if the result is an error.
void check(VkResult result);

struct Context {
  explicit Context(bool takes_software);
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;

#define SINTER_DECLARE(name) PFN_##name name = nullptr;
  SINTER_VULKAN_FUNCTIONS(SINTER_DECLARE)
#undef SINTER_DECLARE

  PFN_vkGetInstanceProcAddr find = nullptr;
  std::shared_ptr<VkInstance_T> instance;
  VkPhysicalDevice physical = nullptr;
  std::shared_ptr<VkDevice_T> owner;
  VkDevice device = nullptr;
  uint32_t queue_family = 0;
  VkPhysicalDeviceMemoryProperties memory{};
  bool is_unified = false;
  bool keeps_subnormals = false;  // in float32
  double seconds_per_tick = 0;
  gpu::Device::Facts facts;
};

// Destroys an object of the device.
template <class Object>
std::shared_ptr<Object> own(const Context& vk, Object* object,
                            void (*destroy)(VkDevice, Object*, const VkAllocationCallbacks*)) {
  return {object, [device = vk.device, destroy](Object* unused) { destroy(device, unused, nullptr); }};
}

template <class Info, class Object>
std::shared_ptr<Object> create(const Context& vk,
                               VkResult (*make)(VkDevice, const Info*, const VkAllocationCallbacks*, Object**),
                               void (*destroy)(VkDevice, Object*, const VkAllocationCallbacks*),
                               const std::type_identity_t<Info>& info) {
  Object* object = nullptr;
  check(make(vk.device, &info, nullptr, &object));
  return own(vk, object, destroy);
}

}  // namespace sinter::target::vulkan
