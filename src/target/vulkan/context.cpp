// Chooses a physical device, finds out what it can do, and opens it.
#include "target/vulkan/context.h"

#include <algorithm>
#include <cstring>
#include <thread>

#include "base/library.h"

namespace sinter::target::vulkan {
namespace {

using kernel::Precision;

// Vulkan tells the number of cores only through vendors' extensions. This is a middling GPU's.
constexpr int kAssumedCores = 32;

template <class T, class Function, class... Arguments>
std::vector<T> enumerate(const T& blank, Function function, Arguments... arguments) {
  uint32_t count = 0;
  function(arguments..., &count, nullptr);
  std::vector<T> found(count, blank);
  function(arguments..., &count, found.data());
  return found;
}

// Puts a structure into a chain, after its head.
template <class Head, class Link>
void chain(Head& head, Link& link) {
  link.pNext = std::exchange(head.pNext, &link);
}

// All that Sinter asks a physical device.
struct Survey {
  Survey(const Context& vk, VkPhysicalDevice physical) : physical(physical) {
    vk.vkGetPhysicalDeviceProperties2(physical, &properties);
    if (properties.properties.apiVersion < VK_API_VERSION_1_3) return;
    offered = enumerate(VkExtensionProperties{}, vk.vkEnumerateDeviceExtensionProperties, physical, nullptr);
    chain(properties, properties11);
    chain(properties, properties12);
    chain(properties, properties13);
    if (has(VK_NV_SHADER_SM_BUILTINS_EXTENSION_NAME)) chain(properties, multiprocessors);
    vk.vkGetPhysicalDeviceProperties2(physical, &properties);
    chain(features, features11);
    chain(features, features12);
    chain(features, features13);
    use(VK_KHR_WORKGROUP_MEMORY_EXPLICIT_LAYOUT_EXTENSION_NAME, layout);
    use(VK_KHR_COOPERATIVE_MATRIX_EXTENSION_NAME, matrices);
#ifdef VK_KHR_shader_bfloat16
    use(VK_KHR_SHADER_BFLOAT16_EXTENSION_NAME, bfloat16);
#endif
    vk.vkGetPhysicalDeviceFeatures2(physical, &features);
  }
  Survey(const Survey&) = delete;
  Survey& operator=(const Survey&) = delete;

  bool has(const char* extension) const {
    return std::ranges::any_of(offered, [&](const auto& x) { return std::strcmp(x.extensionName, extension) == 0; });
  }
  template <class Features>
  void use(const char* extension, Features& its_features) {
    if (!has(extension)) return;
    extensions.push_back(extension);
    chain(features, its_features);
  }

  // The first thing that the kernels need and the device lacks, or null.
  const char* lack() const {
    const VkPhysicalDeviceLimits& limits = properties.properties.limits;
    const std::initializer_list<std::pair<bool, const char*>> needs{
        {properties.properties.apiVersion >= VK_API_VERSION_1_3, "Vulkan 1.3"},
        {features.features.shaderInt64 && features.features.shaderInt16 && features12.shaderInt8,
         "8, 16 and 64-bit integers"},
        {features11.storageBuffer16BitAccess && features12.storageBuffer8BitAccess, "8 and 16-bit storage"},
        {layout.workgroupMemoryExplicitLayout16BitAccess, VK_KHR_WORKGROUP_MEMORY_EXPLICIT_LAYOUT_EXTENSION_NAME},
        {(properties11.subgroupSupportedOperations & VK_SUBGROUP_FEATURE_SHUFFLE_BIT) != 0, "subgroup shuffles"},
        {(properties13.requiredSubgroupSizeStages & VK_SHADER_STAGE_COMPUTE_BIT) != 0, "subgroup size control"},
        {properties12.shaderSignedZeroInfNanPreserveFloat32, "infinities and NaN"},
        {limits.maxComputeWorkGroupInvocations >= 256 && limits.maxComputeSharedMemorySize >= 32768,
         "groups of 256 threads with 32 KiB of shared memory"},
    };
    const auto* lacking = std::ranges::find(needs, false, &std::pair<bool, const char*>::first);
    return lacking == needs.end() ? nullptr : lacking->second;
  }

  // Higher is better, and 0 is software.
  int rank() const {
    const VkPhysicalDeviceType type = properties.properties.deviceType;
    if (type == VK_PHYSICAL_DEVICE_TYPE_CPU) return 0;
    return type == VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU ? 2 : 1;
  }

  VkPhysicalDevice physical;
  std::vector<VkExtensionProperties> offered;
  std::vector<const char*> extensions;
  VkPhysicalDeviceProperties2 properties{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2};
  VkPhysicalDeviceVulkan11Properties properties11{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_PROPERTIES};
  VkPhysicalDeviceVulkan12Properties properties12{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_PROPERTIES};
  VkPhysicalDeviceVulkan13Properties properties13{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_3_PROPERTIES};
  VkPhysicalDeviceShaderSMBuiltinsPropertiesNV multiprocessors{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_SM_BUILTINS_PROPERTIES_NV};
  VkPhysicalDeviceFeatures2 features{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2};
  VkPhysicalDeviceVulkan11Features features11{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_FEATURES};
  VkPhysicalDeviceVulkan12Features features12{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES};
  VkPhysicalDeviceVulkan13Features features13{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_3_FEATURES};
  VkPhysicalDeviceWorkgroupMemoryExplicitLayoutFeaturesKHR layout{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_WORKGROUP_MEMORY_EXPLICIT_LAYOUT_FEATURES_KHR};
  VkPhysicalDeviceCooperativeMatrixFeaturesKHR matrices{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_COOPERATIVE_MATRIX_FEATURES_KHR};
#ifdef VK_KHR_shader_bfloat16
  VkPhysicalDeviceShaderBfloat16FeaturesKHR bfloat16{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_BFLOAT16_FEATURES_KHR};
#endif
};

std::unique_ptr<Survey> choose(const Context& vk, bool takes_software) {
  std::unique_ptr<Survey> best;
  std::string refusals;
  for (VkPhysicalDevice physical : enumerate(VkPhysicalDevice{}, vk.vkEnumeratePhysicalDevices, vk.instance.get())) {
    auto survey = std::make_unique<Survey>(vk, physical);
    if (survey->rank() == 0 && !takes_software) continue;
    if (const char* lack = survey->lack()) {
      refusals += text(' ', survey->properties.properties.deviceName, " lacks ", lack, '.');
    } else if (!best || survey->rank() > best->rank()) {
      best = std::move(survey);
    }
  }
  if (!best && refusals.empty()) throw Absent("the vulkan target found no GPU");
  if (!best) fail("the vulkan target found no GPU that it can use.", refusals);
  return best;
}

// The largest fragment with float32 sums whose sides divide 16.
kernel::Fragment fragment_of(const std::vector<VkCooperativeMatrixPropertiesKHR>& kinds, VkComponentTypeKHR type) {
  kernel::Fragment best;
  for (const VkCooperativeMatrixPropertiesKHR& kind : kinds) {
    const kernel::Fragment own{static_cast<int>(kind.MSize), static_cast<int>(kind.NSize),
                               static_cast<int>(kind.KSize)};
    const auto suits = [](int side) { return side == 8 || side == 16; };
    if (kind.AType == type && kind.BType == type && kind.CType == VK_COMPONENT_TYPE_FLOAT32_KHR &&
        kind.ResultType == kind.CType && kind.scope == VK_SCOPE_SUBGROUP_KHR && suits(own.m) && suits(own.n) &&
        suits(own.k) && own.m * own.n * own.k > best.m * best.n * best.k) {
      best = own;
    }
  }
  return best;
}

kernel::Capabilities capabilities_of(const Context& vk, const Survey& survey) {
  kernel::Capabilities can{
      .cores = survey.rank() == 0 ? static_cast<int>(std::thread::hardware_concurrency()) : kAssumedCores,
      .subgroup =
          static_cast<int>(std::clamp(32U, survey.properties13.minSubgroupSize, survey.properties13.maxSubgroupSize)),
      .shared_bytes =
          static_cast<int>(std::min(survey.properties.properties.limits.maxComputeSharedMemorySize, 65536U)),
      .float64 = survey.features.features.shaderFloat64 && survey.properties12.shaderSignedZeroInfNanPreserveFloat64,
      .math_library = kernel::kNoMathLibrary};
  // Software takes minutes to compile a large tile.
  if (survey.rank() == 0) can.largest_tile = 32;
  can.speculates = survey.properties12.driverID == VK_DRIVER_ID_MESA_LLVMPIPE;
  if (survey.multiprocessors.shaderSMCount > 0) can.cores = static_cast<int>(survey.multiprocessors.shaderSMCount);
  // Lavapipe offers float64 and its matrices at every subgroup size, but crashes compiling them at any but 8.
  const bool is_overstated = survey.properties12.driverID == VK_DRIVER_ID_MESA_LLVMPIPE && can.subgroup != 8;
  can.float64 = can.float64 && !is_overstated;
  if (!survey.matrices.cooperativeMatrix || is_overstated) return can;
  const auto kinds = enumerate(VkCooperativeMatrixPropertiesKHR{VK_STRUCTURE_TYPE_COOPERATIVE_MATRIX_PROPERTIES_KHR},
                               reinterpret_cast<PFN_vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR>(
                                   vk.find(vk.instance.get(), "vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR")),
                               survey.physical);
  if (survey.features12.shaderFloat16) can.fragment(Precision::F16) = fragment_of(kinds, VK_COMPONENT_TYPE_FLOAT16_KHR);
#ifdef VK_KHR_shader_bfloat16
  if (survey.bfloat16.shaderBFloat16CooperativeMatrix)
    can.fragment(Precision::Bf16) = fragment_of(kinds, VK_COMPONENT_TYPE_BFLOAT16_KHR);
#endif
  return can;
}

void open_instance(Context& vk) {
  void* loader = open_library({"libvulkan.so.1"});
  if (loader == nullptr) throw Absent("the vulkan target needs Vulkan's loader, libvulkan.so.1");
  find_function(vk.find, "vkGetInstanceProcAddr");
  const VkApplicationInfo application{
      .sType = VK_STRUCTURE_TYPE_APPLICATION_INFO, .pEngineName = "Sinter", .apiVersion = VK_API_VERSION_1_3};
  const VkInstanceCreateInfo info{.sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO, .pApplicationInfo = &application};
  VkInstance instance = nullptr;
  const VkResult result =
      reinterpret_cast<PFN_vkCreateInstance>(vk.find(nullptr, "vkCreateInstance"))(&info, nullptr, &instance);
  if (result == VK_ERROR_INCOMPATIBLE_DRIVER) throw Absent("the vulkan target found no driver");
  check(result);
#define SINTER_FIND(name)                                           \
  vk.name = reinterpret_cast<PFN_##name>(vk.find(instance, #name)); \
  if (vk.name == nullptr) fail("Vulkan's loader is too old: it lacks " #name);
  SINTER_VULKAN_FUNCTIONS(SINTER_FIND)
#undef SINTER_FIND
  vk.instance.reset(instance, [destroy = vk.vkDestroyInstance](VkInstance unused) { destroy(unused, nullptr); });
}

}  // namespace

void check(VkResult result) {
  if (result >= VK_SUCCESS) [[likely]]
    return;
  if (result == VK_ERROR_DEVICE_LOST) fail("the Vulkan device was lost, and with it all tensors on it.");
  const bool is_full = result == VK_ERROR_OUT_OF_DEVICE_MEMORY || result == VK_ERROR_OUT_OF_HOST_MEMORY;
  if (is_full) throw Error(Error::Kind::OutOfMemory, "out of memory in the Vulkan driver.");
  fail("the Vulkan driver reports error ", result, '.');
}

Context::Context(bool takes_software) {
  open_instance(*this);
  const std::unique_ptr<Survey> survey = choose(*this, takes_software);
  const VkPhysicalDeviceProperties& properties = survey->properties.properties;
  physical = survey->physical;
  is_unified = properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU || survey->rank() == 0;
  keeps_subnormals = survey->properties12.shaderDenormPreserveFloat32 &&
                     survey->properties12.denormBehaviorIndependence != VK_SHADER_FLOAT_CONTROLS_INDEPENDENCE_NONE;
  seconds_per_tick = properties.limits.timestampPeriod * 1e-9;
  vkGetPhysicalDeviceMemoryProperties(physical, &memory);
  facts = {"vulkan",
           text(properties.deviceName, ", ", survey->properties12.driverName, ' ', survey->properties12.driverInfo)};
  facts.compiler =
      facts.description + std::string(std::begin(properties.pipelineCacheUUID), std::end(properties.pipelineCacheUUID));
  facts.max_allocation_bytes =
      std::min(survey->properties11.maxMemoryAllocationSize, survey->properties13.maxBufferSize);
  facts.capabilities = capabilities_of(*this, *survey);
  facts.capabilities.unified_memory = is_unified;
  facts.capabilities.most_effort = int64_t{1} << (is_unified ? 32 : 36);
  for (const VkMemoryHeap& heap : std::span(memory.memoryHeaps, memory.memoryHeapCount)) {
    if ((heap.flags & VK_MEMORY_HEAP_DEVICE_LOCAL_BIT) != 0) facts.memory = std::max<size_t>(facts.memory, heap.size);
  }

  const auto families = enumerate(VkQueueFamilyProperties{}, vkGetPhysicalDeviceQueueFamilyProperties, physical);
  while ((families.at(queue_family).queueFlags & VK_QUEUE_COMPUTE_BIT) == 0) ++queue_family;
  const float priority = 1;
  const VkDeviceQueueCreateInfo queue{.sType = VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
                                      .queueFamilyIndex = queue_family,
                                      .queueCount = 1,
                                      .pQueuePriorities = &priority};
  // The device gets every feature that it has, but for those that cost time.
  survey->features.features.robustBufferAccess = survey->features13.robustImageAccess = VK_FALSE;
  survey->features12.bufferDeviceAddressCaptureReplay = survey->matrices.cooperativeMatrixRobustBufferAccess = VK_FALSE;
  const VkDeviceCreateInfo info{.sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
                                .pNext = &survey->features,
                                .queueCreateInfoCount = 1,
                                .pQueueCreateInfos = &queue,
                                .enabledExtensionCount = static_cast<uint32_t>(survey->extensions.size()),
                                .ppEnabledExtensionNames = survey->extensions.data()};
  check(vkCreateDevice(physical, &info, nullptr, &device));
  owner.reset(device, [destroy = vkDestroyDevice](VkDevice unused) { destroy(unused, nullptr); });
}

}  // namespace sinter::target::vulkan
