#include "target/vulkan/queue.h"

namespace sinter::target::vulkan {

Queue::Queue(const Context& vk) : vk_(vk) {
  vk.vkGetDeviceQueue(vk.device, vk.queue_family, 0, &queue_);
  pool_ = create(vk, vk.vkCreateCommandPool, vk.vkDestroyCommandPool,
                 {VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO, nullptr, VK_COMMAND_POOL_CREATE_RESET_COMMAND_BUFFER_BIT,
                  vk.queue_family});
  const VkSemaphoreTypeCreateInfo type{VK_STRUCTURE_TYPE_SEMAPHORE_TYPE_CREATE_INFO, nullptr,
                                       VK_SEMAPHORE_TYPE_TIMELINE};
  timeline_ = create(vk, vk.vkCreateSemaphore, vk.vkDestroySemaphore, {VK_STRUCTURE_TYPE_SEMAPHORE_CREATE_INFO, &type});
}

VkCommandBuffer Queue::take() {
  VkCommandBuffer commands = nullptr;
  if (!spare_.empty() && spare_.front().first <= done()) {
    commands = spare_.front().second;
    spare_.pop_front();
  } else {
    const VkCommandBufferAllocateInfo info{VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO, nullptr, pool_.get(),
                                           VK_COMMAND_BUFFER_LEVEL_PRIMARY, 1};
    check(vk_.vkAllocateCommandBuffers(vk_.device, &info, &commands));
  }
  const VkCommandBufferBeginInfo begin{VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO, nullptr,
                                       VK_COMMAND_BUFFER_USAGE_SIMULTANEOUS_USE_BIT};
  check(vk_.vkBeginCommandBuffer(commands, &begin));
  return commands;
}

void Queue::give_back(VkCommandBuffer commands) { spare_.emplace_back(sent_ + 1, commands); }

void Queue::barrier(VkCommandBuffer commands) const {
  constexpr VkPipelineStageFlags kStages = VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT | VK_PIPELINE_STAGE_TRANSFER_BIT;
  constexpr VkAccessFlags kWrites = VK_ACCESS_SHADER_WRITE_BIT | VK_ACCESS_TRANSFER_WRITE_BIT;
  const VkMemoryBarrier all{
      VK_STRUCTURE_TYPE_MEMORY_BARRIER, nullptr, kWrites,
      kWrites | VK_ACCESS_SHADER_READ_BIT | VK_ACCESS_TRANSFER_READ_BIT | VK_ACCESS_HOST_READ_BIT};
  vk_.vkCmdPipelineBarrier(commands, kStages, kStages | VK_PIPELINE_STAGE_HOST_BIT, 0, 1, &all, 0, nullptr, 0, nullptr);
}

VkCommandBuffer Queue::current() {
  if (current_ == nullptr) current_ = take();
  return current_;
}

void Queue::end_current() {
  if (current_ == nullptr) return;
  VkCommandBuffer commands = std::exchange(current_, nullptr);
  give_back(commands);
  check(vk_.vkEndCommandBuffer(commands));
  unsent_.push_back(commands);
}

void Queue::add(VkCommandBuffer finished) {
  end_current();
  unsent_.push_back(finished);
}

uint64_t Queue::send() {
  end_current();
  if (unsent_.empty()) return sent_;
  const std::vector<VkCommandBuffer> batch = std::exchange(unsent_, {});
  const uint64_t number = sent_ + 1;
  VkSemaphore timeline = timeline_.get();
  const VkTimelineSemaphoreSubmitInfo values{.sType = VK_STRUCTURE_TYPE_TIMELINE_SEMAPHORE_SUBMIT_INFO,
                                             .signalSemaphoreValueCount = 1,
                                             .pSignalSemaphoreValues = &number};
  const VkSubmitInfo info{.sType = VK_STRUCTURE_TYPE_SUBMIT_INFO,
                          .pNext = &values,
                          .commandBufferCount = static_cast<uint32_t>(batch.size()),
                          .pCommandBuffers = batch.data(),
                          .signalSemaphoreCount = 1,
                          .pSignalSemaphores = &timeline};
  check(vk_.vkQueueSubmit(queue_, 1, &info, nullptr));
  return sent_ = number;
}

VkResult Queue::wait(uint64_t number) const {
  VkSemaphore timeline = timeline_.get();
  const VkSemaphoreWaitInfo info{VK_STRUCTURE_TYPE_SEMAPHORE_WAIT_INFO, nullptr, 0, 1, &timeline, &number};
  return vk_.vkWaitSemaphores(vk_.device, &info, UINT64_MAX);
}

void Queue::wait_for(uint64_t number) const { check(wait(number)); }
void Queue::settle() const noexcept { wait(sent_); }

uint64_t Queue::done() const {
  uint64_t number = 0;
  check(vk_.vkGetSemaphoreCounterValue(vk_.device, timeline_.get(), &number));
  return number;
}

bool Queue::is_idle() const { return current_ == nullptr && unsent_.empty() && done() == sent_; }

}  // namespace sinter::target::vulkan
