#include "target/vulkan/vulkan.h"

#include <algorithm>
#include <cstring>
#include <map>

#include "base/dims.h"
#include "target/vulkan/compiler.h"
#include "target/vulkan/queue.h"

namespace sinter::target::vulkan {
namespace {

using gpu::Dispatch;

constexpr VkMemoryPropertyFlags kMappable = VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT;

struct Block {
  std::shared_ptr<VkDeviceMemory_T> memory;
  std::shared_ptr<VkBuffer_T> buffer;
  std::byte* host = nullptr;
};

struct Pipeline final : Kernel {
  Pipeline(const Queue& queue, std::shared_ptr<VkPipeline_T> handle) : queue(queue), handle(std::move(handle)) {}
  ~Pipeline() override { queue.settle(); }

  const Queue& queue;
  std::shared_ptr<VkPipeline_T> handle;
};

struct Commands final : Recording {
  Commands(Queue& queue, std::vector<Dispatch> dispatches)
      : queue(queue), buffer(queue.take()), dispatches(std::move(dispatches)) {}
  ~Commands() override { queue.give_back(buffer); }

  Queue& queue;
  VkCommandBuffer buffer;
  std::vector<Dispatch> dispatches;  // they keep the pipelines alive
};

// Every command buffer ends with a barrier, and so does every copy.
class Vulkan final : public gpu::Device {
 public:
  explicit Vulkan(bool takes_software) : vk_(takes_software) {
    load_compiler();
    facts_ = vk_.facts;
    const VkPushConstantRange arguments{VK_SHADER_STAGE_COMPUTE_BIT, 0, sizeof(kernel::gpu::Arguments)};
    layout_ = create(vk_, vk_.vkCreatePipelineLayout, vk_.vkDestroyPipelineLayout,
                     {.sType = VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO,
                      .pushConstantRangeCount = 1,
                      .pPushConstantRanges = &arguments});
    clocks_ = create(
        vk_, vk_.vkCreateQueryPool, vk_.vkDestroyQueryPool,
        {.sType = VK_STRUCTURE_TYPE_QUERY_POOL_CREATE_INFO, .queryType = VK_QUERY_TYPE_TIMESTAMP, .queryCount = 2});
  }
  ~Vulkan() override { queue_.settle(); }

  Address allocate(size_t bytes) override {
    constexpr VkMemoryPropertyFlags kLocal = VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT;
    if (!vk_.is_unified) return add_block(bytes, {kLocal});
    return add_block(bytes, {kLocal | kMappable | VK_MEMORY_PROPERTY_HOST_CACHED_BIT, kLocal | kMappable, kMappable});
  }
  void free(Address address) noexcept override {
    try {
      wait();
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): a lost device uses no memory, and says so later
    }
    blocks_.erase(address);
  }
  Mapped allocate_mapped(size_t bytes) override {
    const Address address = add_block(bytes, {kMappable | VK_MEMORY_PROPERTY_HOST_CACHED_BIT, kMappable});
    if (address == 0) check(VK_ERROR_OUT_OF_HOST_MEMORY);
    return {blocks_.at(address).host, address};
  }
  std::byte* on_host(Address address) override {
    const auto& [start, block] = block_of(address);
    return block.host == nullptr ? nullptr : block.host + (address - start);
  }
  void copy(Address destination, Address source, size_t bytes) override {
    const auto& [from_start, from] = block_of(source);
    const auto& [to_start, to] = block_of(destination);
    const VkBufferCopy region{source - from_start, destination - to_start, bytes};
    vk_.vkCmdCopyBuffer(queue_.current(), from.buffer.get(), to.buffer.get(), 1, &region);
    queue_.barrier(queue_.current());
  }

  void set_mark(int mark) override { marks_.at(mark) = queue_.send(); }
  void wait_for_mark(int mark) override { queue_.wait_for(marks_.at(mark)); }
  void wait() override { queue_.wait_for(queue_.send()); }
  bool is_idle() override { return queue_.is_idle(); }

  std::string print(const kernel::gpu::Lowered& lowered) const override {
    return vulkan::print(lowered, vk_.keeps_subnormals);
  }

  void build(std::span<gpu::Build> builds) override {
    for (gpu::Build& one : builds) one.kernel = load(one.source, one.binary);
  }

  // The binary is the length of the SPIR-V, the SPIR-V, and the driver's cache of its own code for it.
  std::shared_ptr<Kernel> load(const std::string& source, std::string& binary) {
    const bool is_new = binary.empty();
    uint64_t length = 0;
    if (is_new) {
      binary = compile(source);
      length = binary.size();
      binary.insert(0, reinterpret_cast<const char*>(&length), sizeof length);
    }
    std::memcpy(&length, binary.data(), sizeof length);
    const char* code = binary.data() + sizeof length;
    const auto module = create(
        vk_, vk_.vkCreateShaderModule, vk_.vkDestroyShaderModule,
        {VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO, nullptr, 0, length, reinterpret_cast<const uint32_t*>(code)});
    const auto cache = create(vk_, vk_.vkCreatePipelineCache, vk_.vkDestroyPipelineCache,
                              {VK_STRUCTURE_TYPE_PIPELINE_CACHE_CREATE_INFO, nullptr, 0,
                               binary.size() - sizeof length - length, code + length});
    auto pipeline = std::make_shared<Pipeline>(queue_, create_pipeline(module.get(), cache.get()));
    if (is_new) {
      size_t size = 0;
      check(vk_.vkGetPipelineCacheData(vk_.device, cache.get(), &size, nullptr));
      std::string cached(size, '\0');
      check(vk_.vkGetPipelineCacheData(vk_.device, cache.get(), &size, cached.data()));
      binary += cached;
    }
    return pipeline;
  }

  std::unique_ptr<Recording> record(std::vector<Dispatch> dispatches) override {
    auto commands = std::make_unique<Commands>(queue_, std::move(dispatches));
    VkCommandBuffer buffer = commands->buffer;
    for (const Dispatch& dispatch : commands->dispatches) {
      if (dispatch.waits && &dispatch != commands->dispatches.data()) queue_.barrier(buffer);
      const uint32_t instances = dispatch.instances();
      vk_.vkCmdBindPipeline(buffer, VK_PIPELINE_BIND_POINT_COMPUTE,
                            static_cast<const Pipeline&>(*dispatch.kernel).handle.get());
      vk_.vkCmdPushConstants(buffer, layout_.get(), VK_SHADER_STAGE_COMPUTE_BIT, 0, sizeof dispatch.arguments,
                             &dispatch.arguments);
      vk_.vkCmdDispatch(buffer, std::min(instances, kInstancesPerRow), ceil_div(instances, kInstancesPerRow), 1);
    }
    queue_.barrier(buffer);
    check(vk_.vkEndCommandBuffer(buffer));
    return commands;
  }

  void run(Recording& recording) override {
    queue_.add(static_cast<Commands&>(recording).buffer);
    queue_.send();
  }

  double time(Recording& recording) override {
    vk_.vkCmdResetQueryPool(queue_.current(), clocks_.get(), 0, 2);
    vk_.vkCmdWriteTimestamp(queue_.current(), VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT, clocks_.get(), 0);
    queue_.add(static_cast<Commands&>(recording).buffer);
    vk_.vkCmdWriteTimestamp(queue_.current(), VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT, clocks_.get(), 1);
    wait();
    std::array<uint64_t, 2> ticks{};
    check(vk_.vkGetQueryPoolResults(vk_.device, clocks_.get(), 0, 2, sizeof ticks, ticks.data(), sizeof(uint64_t),
                                    VK_QUERY_RESULT_64_BIT | VK_QUERY_RESULT_WAIT_BIT));
    return static_cast<double>(ticks[1] - ticks[0]) * vk_.seconds_per_tick;
  }

 private:
  const std::pair<const Address, Block>& block_of(Address address) const {
    return *std::prev(blocks_.upper_bound(address));
  }

  // Takes the first type of memory that has one of these sets of properties, best first, and room.
  Address add_block(size_t bytes, std::initializer_list<VkMemoryPropertyFlags> choices) {
    if (bytes > facts_.max_allocation_bytes) return 0;
    constexpr VkBufferUsageFlags kUses = VK_BUFFER_USAGE_STORAGE_BUFFER_BIT |
                                         VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT | VK_BUFFER_USAGE_TRANSFER_SRC_BIT |
                                         VK_BUFFER_USAGE_TRANSFER_DST_BIT;
    Block block{.buffer = create(vk_, vk_.vkCreateBuffer, vk_.vkDestroyBuffer,
                                 {VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO, nullptr, 0, bytes, kUses})};
    VkMemoryRequirements needs{};
    vk_.vkGetBufferMemoryRequirements(vk_.device, block.buffer.get(), &needs);
    const VkMemoryAllocateFlagsInfo addressed{VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_FLAGS_INFO, nullptr,
                                              VK_MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT};
    for (const VkMemoryPropertyFlags wanted : choices) {
      for (uint32_t type = 0; type < vk_.memory.memoryTypeCount; ++type) {
        if ((needs.memoryTypeBits >> type & 1) == 0 || (vk_.memory.memoryTypes[type].propertyFlags & wanted) != wanted)
          continue;
        const VkMemoryAllocateInfo info{VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO, &addressed, needs.size, type};
        VkDeviceMemory memory = nullptr;
        const VkResult result = vk_.vkAllocateMemory(vk_.device, &info, nullptr, &memory);
        if (result == VK_ERROR_OUT_OF_DEVICE_MEMORY || result == VK_ERROR_OUT_OF_HOST_MEMORY) break;
        check(result);
        block.memory = own(vk_, memory, vk_.vkFreeMemory);
        return bind(std::move(block), (wanted & kMappable) != 0);
      }
    }
    return 0;
  }

  Address bind(Block block, bool maps) {
    check(vk_.vkBindBufferMemory(vk_.device, block.buffer.get(), block.memory.get(), 0));
    if (maps)
      check(
          vk_.vkMapMemory(vk_.device, block.memory.get(), 0, VK_WHOLE_SIZE, 0, reinterpret_cast<void**>(&block.host)));
    const VkBufferDeviceAddressInfo info{VK_STRUCTURE_TYPE_BUFFER_DEVICE_ADDRESS_INFO, nullptr, block.buffer.get()};
    return blocks_.emplace(vk_.vkGetBufferDeviceAddress(vk_.device, &info), std::move(block)).first->first;
  }

  std::shared_ptr<VkPipeline_T> create_pipeline(VkShaderModule module, VkPipelineCache cache) const {
    const VkPipelineShaderStageRequiredSubgroupSizeCreateInfo subgroup{
        VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_REQUIRED_SUBGROUP_SIZE_CREATE_INFO, nullptr,
        static_cast<uint32_t>(facts_.capabilities.subgroup)};
    const VkComputePipelineCreateInfo info{.sType = VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO,
                                           .stage = {VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO, &subgroup,
                                                     VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT,
                                                     VK_SHADER_STAGE_COMPUTE_BIT, module, "main"},
                                           .layout = layout_.get()};
    VkPipeline pipeline = nullptr;
    check(vk_.vkCreateComputePipelines(vk_.device, cache, 1, &info, nullptr, &pipeline));
    return own(vk_, pipeline, vk_.vkDestroyPipeline);
  }

  Context vk_;
  Queue queue_{vk_};
  std::shared_ptr<VkPipelineLayout_T> layout_;
  std::shared_ptr<VkQueryPool_T> clocks_;
  std::map<Address, Block> blocks_;
  std::array<uint64_t, kMarks> marks_{};
};

}  // namespace

std::unique_ptr<gpu::Device> open(bool asked_for) { return std::make_unique<Vulkan>(asked_for); }

}  // namespace sinter::target::vulkan
