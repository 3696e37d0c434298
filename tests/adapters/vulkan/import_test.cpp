#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "fixture.h"
#include "support/ioctl_hook.h"
#include "support/sandbox.h"

namespace weightlift::testing {
namespace {

class VulkanImports : public OnVulkan {
 protected:
  // What a shader finds where `imported` has the bytes of a buffer of `size`.
  std::vector<std::byte> seen_in(const VulkanImport& imported, size_t size) {
    const auto offset = static_cast<std::ptrdiff_t>(imported.offset());
    const std::vector<std::byte> all = gpu_->read(imported.buffer(), imported.memory_size());
    return {all.begin() + offset, all.begin() + offset + static_cast<std::ptrdiff_t>(size)};
  }

  // The types of memory as which the real driver imports a shared mapping. A GPU's own isn't among them.
  uint32_t types_for_a_mapping() const {
    VkDevice device = gpu_->device().device;
    const auto ask = reinterpret_cast<PFN_vkGetMemoryHostPointerPropertiesEXT>(
        vkGetDeviceProcAddr(device, "vkGetMemoryHostPointerPropertiesEXT"));
    Buffer mapping = must(Buffer::allocate_memfd(kSize));
    VkMemoryHostPointerPropertiesEXT offered{VK_STRUCTURE_TYPE_MEMORY_HOST_POINTER_PROPERTIES_EXT};
    EXPECT_EQ(ask(device, VK_EXTERNAL_MEMORY_HANDLE_TYPE_HOST_ALLOCATION_BIT_EXT, mapping.data(), &offered),
              VK_SUCCESS);
    return offered.memoryTypeBits;
  }
};

TEST_F(VulkanImports, AShaderReadsWhatLandedInPlace) {
  for (const bool is_memfd : {false, true}) {
    Buffer buffer = must(is_memfd ? Buffer::allocate_memfd(kSize) : Buffer::allocate(kSize));
    const VulkanImport imported = must(VulkanImport::create(gpu_->device(), buffer, kStorage));
    EXPECT_EQ(must(engine_.load(scratch_.open(), buffer)).bytes_in_place, 3U << 20);
    buffer = {};
    EXPECT_TRUE(same_bytes(seen_in(imported, kSize), scratch_.content()));
  }
  EXPECT_LE(scratch_.cached_bytes(), 65536U);
}

TEST_F(VulkanImports, TakeAWindowAPartAndADeviceAddress) {
  const File window = must(scratch_.open().slice(1001, kSize - 1001));
  Buffer buffer = must(Buffer::allocate_for(window));
  ASSERT_TRUE(engine_.load(window, buffer));
  std::vector<Buffer> parts = must(buffer.split({{0, 5000}, {5000, 70'000}}));
  const VulkanImport imported = must(
      VulkanImport::create(gpu_->device(), parts[1], kStorage | VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT));
  parts.clear();
  EXPECT_EQ(imported.offset(), 6001 % static_cast<size_t>(sysconf(_SC_PAGESIZE)));
  EXPECT_TRUE(same_bytes(seen_in(imported, 70'000), scratch_.content().subspan(6001, 70'000)));
}

// Debian's lavapipe takes no dma-bufs. So the import of one becomes that of a new mapping of its descriptor.
TEST_F(VulkanImports, HandADmaBufOverByADescriptorOfItsOwn) {
  constexpr size_t kWhole = 4 << 20;
  const IoctlHook as_dma_buf(dma_buf_syncs([](int, Sync) { return std::nullopt; }));
  VkResult answer = VK_ERROR_INVALID_EXTERNAL_HANDLE;
  void* mapping = nullptr;
  INTERPOSE(driver_, vkGetPhysicalDeviceExternalBufferProperties,
            [](auto, auto, VkExternalBufferProperties* found) {
              found->externalMemoryProperties.externalMemoryFeatures =
                  VK_EXTERNAL_MEMORY_FEATURE_IMPORTABLE_BIT | VK_EXTERNAL_MEMORY_FEATURE_DEDICATED_ONLY_BIT;
            });
  Interposer::remove("vkGetMemoryHostPointerPropertiesEXT");
  INTERPOSE(driver_, vkGetMemoryFdPropertiesKHR, [&](auto, auto, int, VkMemoryFdPropertiesKHR* found) {
    found->memoryTypeBits = types_for_a_mapping();
    return VK_SUCCESS;
  });
  INTERPOSE(
      driver_, vkCreateBuffer, [](VkDevice device, const VkBufferCreateInfo* wanted, auto, VkBuffer* buffer) {
        auto external = *static_cast<const VkExternalMemoryBufferCreateInfo*>(wanted->pNext);
        EXPECT_EQ(std::exchange(external.handleTypes, VK_EXTERNAL_MEMORY_HANDLE_TYPE_HOST_ALLOCATION_BIT_EXT),
                  VK_EXTERNAL_MEMORY_HANDLE_TYPE_DMA_BUF_BIT_EXT);
        VkBufferCreateInfo changed = *wanted;
        changed.pNext = &external;
        return vkCreateBuffer(device, &changed, nullptr, buffer);
      });
  INTERPOSE(driver_, vkAllocateMemory,
            [&](VkDevice device, const VkMemoryAllocateInfo* wanted, auto, VkDeviceMemory* memory) {
              const auto& import = *static_cast<const VkImportMemoryFdInfoKHR*>(wanted->pNext);
              EXPECT_EQ(std::pair(import.sType, wanted->allocationSize),
                        std::pair(VK_STRUCTURE_TYPE_IMPORT_MEMORY_FD_INFO_KHR, kWhole));
              EXPECT_NE(static_cast<const VkMemoryDedicatedAllocateInfo*>(import.pNext)->buffer,
                        VK_NULL_HANDLE);
              if (answer != VK_SUCCESS) return answer;
              mapping = mmap(nullptr, kWhole, PROT_READ | PROT_WRITE, MAP_SHARED, import.fd, 0);
              close(import.fd);
              const VkImportMemoryHostPointerInfoEXT pointer{
                  VK_STRUCTURE_TYPE_IMPORT_MEMORY_HOST_POINTER_INFO_EXT, nullptr,
                  VK_EXTERNAL_MEMORY_HANDLE_TYPE_HOST_ALLOCATION_BIT_EXT, mapping};
              VkMemoryAllocateInfo changed = *wanted;
              changed.pNext = &pointer;
              return vkAllocateMemory(device, &changed, nullptr, memory);
            });

  Buffer whole = must(Buffer::adopt_dma_buf(UniqueFd(dup(must(Buffer::allocate_memfd(kWhole)).fd()))));
  Buffer part = std::move(must(whole.split({{70'000, kSize}})).front());
  const size_t descriptors = open_descriptor_count();
  EXPECT_TRUE(fails(VulkanImport::create(device(), part, kStorage), ErrorCode::Unsupported,
                    {"won't import", "sink"}));
  answer = VK_SUCCESS;
  {
    const VulkanImport imported = must(VulkanImport::create(device(), part, kStorage));
    EXPECT_EQ(open_descriptor_count(), descriptors);
    ASSERT_TRUE(engine_.load(scratch_.open(), part));
    EXPECT_EQ(imported.offset(), 70'000U);
    EXPECT_TRUE(same_bytes(seen_in(imported, kSize), scratch_.content()));
  }
  munmap(mapping, kWhole);

  // With that extension, a descriptor that is refused leaves the pointer.
  INTERPOSE(driver_, vkGetMemoryFdPropertiesKHR, [](auto...) { return VK_ERROR_INVALID_EXTERNAL_HANDLE; });
  for (const char* name : {"vkGetMemoryHostPointerPropertiesEXT", "vkCreateBuffer", "vkAllocateMemory"})
    Interposer::restore(name);
  EXPECT_TRUE(
      same_bytes(seen_in(must(VulkanImport::create(device(), part, kStorage)), kSize), scratch_.content()));
}

TEST_F(VulkanImports, SayWhyTheyCantBeHad) {
  Buffer empty;
  Buffer buffer = must(Buffer::allocate(kSize));
  EXPECT_TRUE(fails(VulkanImport::create(device(), empty, kStorage), ErrorCode::InvalidArgument, {"empty"}));
  EXPECT_TRUE(fails(VulkanImport::create(device(), buffer, 0), ErrorCode::InvalidArgument, {"usage"}));
  EXPECT_TRUE(fails(VulkanImport::create({}, buffer, kStorage), ErrorCode::InvalidArgument, {"handle"}));
  EXPECT_TRUE(
      fails(VulkanImport::create(Gpu::open({.imports_host_memory = false})->device(), buffer, kStorage),
            ErrorCode::Unsupported, {"VK_EXT_external_memory_host", "sink"}));

  VkDeviceSize unit = 4096;
  INTERPOSE(driver_, vkGetPhysicalDeviceProperties2, [&](auto, VkPhysicalDeviceProperties2* all) {
    if (static_cast<VkBaseOutStructure*>(all->pNext)->sType ==
        VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MAINTENANCE_3_PROPERTIES) {
      static_cast<VkPhysicalDeviceMaintenance3Properties*>(all->pNext)->maxMemoryAllocationSize = 1 << 20;
    } else {
      static_cast<VkPhysicalDeviceExternalMemoryHostPropertiesEXT*>(all->pNext)
          ->minImportedHostPointerAlignment = unit;
    }
  });
  EXPECT_TRUE(
      fails(VulkanImport::create(device(), buffer, kStorage), ErrorCode::Unsupported, {"1048576", "split"}));
  unit = 1 << 20;
  EXPECT_TRUE(fails(VulkanImport::create(device(), buffer, kStorage), ErrorCode::Unsupported,
                    {"larger than a page"}));
  Interposer::remove("vkGetPhysicalDeviceProperties2");
  EXPECT_TRUE(
      fails(VulkanImport::create(device(), buffer, kStorage), ErrorCode::Unsupported, {"version 1.1"}));
}

}  // namespace
}  // namespace weightlift::testing
