// The device's queue. Command buffers gather here until they are sent, and a timeline semaphore counts those done.
#pragma once

#include <deque>
#include <vector>

#include "target/vulkan/context.h"

namespace sinter::target::vulkan {

class Queue {
 public:
  explicit Queue(const Context& vk);

  // A command buffer that has been begun. It must be given back, which may be before it has run.
  VkCommandBuffer take();
  void give_back(VkCommandBuffer commands);
  // Makes all that comes later, the host's reads included, wait for all that came before.
  void barrier(VkCommandBuffer commands) const;

  // The command buffer for work that runs once, after all that has been added so far.
  VkCommandBuffer current();
  void add(VkCommandBuffer finished);
  // Returns the number that stands for everything so far.
  uint64_t send();
  void wait_for(uint64_t number) const;
  bool is_idle() const;
  // Waits for what has been sent. It is for destructors, so a lost device is no error.
  void settle() const noexcept;

 private:
  void end_current();
  VkResult wait(uint64_t number) const;
  uint64_t done() const;

  const Context& vk_;
  VkQueue queue_ = nullptr;
  std::shared_ptr<VkCommandPool_T> pool_;
  std::shared_ptr<VkSemaphore_T> timeline_;
  uint64_t sent_ = 0;
  VkCommandBuffer current_ = nullptr;
  std::vector<VkCommandBuffer> unsent_;
  std::deque<std::pair<uint64_t, VkCommandBuffer>> spare_;  // each free once its number is done
};

}  // namespace sinter::target::vulkan
