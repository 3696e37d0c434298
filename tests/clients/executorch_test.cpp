// The loader, called as ExecuTorch calls it. test_executorch.py runs models through it.

#include <executorch/runtime/platform/runtime.h>
#include <fcntl.h>
#include <unistd.h>

#include <thread>

#include <weightlift/executorch.h>

#include "support/fixtures.h"
#include "support/sandbox.h"

namespace weightlift::testing {
namespace {

using Code = executorch::runtime::Error;
using Segment = executorch::runtime::DataLoader::SegmentInfo;

constexpr size_t kSize = 16'000'123;

class ExecuTorch : public ::testing::Test {
 protected:
  static void SetUpTestSuite() { executorch::runtime::runtime_init(); }

  ExecuTorchLoader make(size_t alignment = 16) {
    return std::move(ExecuTorchLoader::from(scratch.path().c_str(), alignment, options).get());
  }

  ExecuTorchLoader make_mapped(size_t alignment = 16) {
    ExecuTorchOptions mapped = options;
    mapped.mapped = true;
    return std::move(ExecuTorchLoader::from(scratch.path().c_str(), alignment, mapped).get());
  }

  ::testing::AssertionResult holds(const executorch::runtime::FreeableBuffer& buffer, size_t offset,
                                   size_t size) const {
    return same_bytes({static_cast<const std::byte*>(buffer.data()), buffer.size()},
                      scratch.content().subspan(offset, size));
  }

  const Segment constant{Segment::Type::Constant};
  ScratchFile scratch{kSize};
  std::string told;
  ExecuTorchOptions options{.on_error = [this](const Error& error) { told = error.message(); }};
};

TEST_F(ExecuTorch, AlignsToAnyPowerOfTwoAndItsBuffersOutliveIt) {
  for (size_t alignment = 1; alignment <= 8 << 20; alignment *= 2) {
    for (const size_t size : {size_t{1}, size_t{70'000}, size_t{3'000'000}}) {
      const auto mapped = make_mapped(alignment).load(4096 + 128, size, constant);
      ASSERT_TRUE(mapped.ok()) << told;
      EXPECT_EQ(reinterpret_cast<uintptr_t>(mapped->data()) % alignment, 0U);
      EXPECT_TRUE(holds(mapped.get(), 4096 + 128, size));

      const auto buffer = make(alignment).load(4096 + 128, size, constant);
      ASSERT_TRUE(buffer.ok()) << told;
      EXPECT_EQ(reinterpret_cast<uintptr_t>(buffer->data()) % alignment, 0U);
      EXPECT_TRUE(holds(buffer.get(), 4096 + 128, size));
    }
  }
}

TEST_F(ExecuTorch, ReadsOneLargeSegmentInPlace) {
  SKIP_WITHOUT_DIRECT_IO();
  const ExecuTorchLoader loader = make();
  EXPECT_EQ(loader.size().get(), kSize);
  ASSERT_TRUE(loader.load(0, 500'096, Segment(Segment::Type::Program)).ok());
  EXPECT_TRUE(holds(loader.load(500'096, kSize - 500'096, constant).get(), 500'096, kSize - 500'096));
  const Report report = must(loader.report());
  EXPECT_GT(report.bytes_in_place, kSize - 4 * 4096);
  EXPECT_EQ(report.bytes_read, kSize);
}

TEST_F(ExecuTorch, ReadsAheadOfADelegateWithinItsBudget) {
  SKIP_WITHOUT_DIRECT_IO();
  constexpr size_t kTensor = 300'032;
  options.read_ahead_bytes = 6 << 20;
  const ExecuTorchLoader loader = make();
  for (size_t offset = 1 << 20; offset + kTensor <= kSize; offset += kTensor) {
    ASSERT_TRUE(
        holds(loader.load(offset / 512, 1000, Segment(Segment::Type::Backend)).get(), offset / 512, 1000));
    Guarded memory(kTensor, 1);
    ASSERT_EQ(loader.load_into(offset, kTensor, constant, memory.data()), Code::Ok);
    ASSERT_TRUE(memory.holds(scratch.content().subspan(offset, kTensor)));
    const Report report = must(loader.report());
    ASSERT_LE(report.bytes_read, report.bytes + options.read_ahead_bytes + 8192);
    if (offset == (1 << 20) + 10 * kTensor) {
      ASSERT_GT(report.bytes_read, report.bytes + (2 << 20));
    }
  }
}

TEST_F(ExecuTorch, DoesNotReadAheadOfScatteredReads) {
  const ExecuTorchLoader loader = make();
  for (const size_t megabyte : {12U, 3U, 15U, 8U})
    ASSERT_TRUE(loader.load(megabyte * 1'000'000, 400'000, constant).ok());
  EXPECT_EQ(must(loader.report()).bytes_read, 1'600'000U);
}

TEST_F(ExecuTorch, FailsOnlyTheReadsThatATruncatedFileLacks) {
  const ExecuTorchLoader loader = make();
  ASSERT_EQ(truncate(scratch.path().c_str(), 5'000'000), 0);
  for (size_t offset = 0; offset < 5'000'000; offset += 500'000)
    ASSERT_TRUE(holds(loader.load(offset, 500'000, constant).get(), offset, 500'000));
  EXPECT_EQ(loader.load(5'000'000, 1, constant).error(), Code::AccessFailed);
  EXPECT_NE(told.find(scratch.path()), std::string::npos) << told;
}

TEST_F(ExecuTorch, ServesSegmentsFromOneReadOnlyMapping) {
  const ExecuTorchLoader loader = make_mapped();
  const auto segment = loader.load(4096, 9'000'000, constant);
  EXPECT_GE(scratch.cached_bytes(), 8'000'000U);
  EXPECT_TRUE(holds(segment.get(), 4096, 9'000'000));
  EXPECT_EQ(loader.load(4096, 16, constant)->data(), segment->data());
  const UniqueFd source = scratch.descriptor();
  EXPECT_EQ(read(source.get(), const_cast<void*>(segment->data()), 1), -1);

  Guarded memory(70'001, 1);
  ASSERT_EQ(loader.load_into(kSize - 70'001, 70'001, constant, memory.data()), Code::Ok);
  EXPECT_TRUE(memory.holds(scratch.content().last(70'001)));
  EXPECT_EQ(must(loader.report()).bytes_mapped, 9'070'017U);
}

TEST_F(ExecuTorch, FailsOnlyTheMappedSegmentsThatATruncatedFileLacks) {
  const File file = scratch.open();
  ASSERT_EQ(truncate(scratch.path().c_str(), 5'000'000), 0);
  options.mapped = true;
  const auto loader = ExecuTorchLoader::from(file, 16, options);
  EXPECT_TRUE(holds(loader->load(0, 5'000'000, constant).get(), 0, 5'000'000));
  EXPECT_EQ(loader->load(5'000'000, 1, constant).error(), Code::AccessFailed);
  EXPECT_NE(told.find(scratch.path()), std::string::npos) << told;
}

TEST_F(ExecuTorch, CopiesNothingFromAMappingWhoseFileHasShrunkSinceItWasFilled) {
  const ExecuTorchLoader loader = make_mapped();
  ASSERT_TRUE(loader.load(0, kSize, constant).ok());
  std::this_thread::sleep_for(std::chrono::milliseconds(100));  // For the fill to end too.
  ASSERT_EQ(truncate(scratch.path().c_str(), 5'000'000), 0);
  Guarded memory(1000);
  for (const size_t offset : {size_t{4'999'901}, size_t{9'000'001}}) {
    EXPECT_EQ(loader.load_into(offset, 1000, constant, memory.data()), Code::AccessFailed);
    EXPECT_EQ(loader.load(offset, 1000, constant).error(), Code::AccessFailed);
  }
}

TEST_F(ExecuTorch, LoadersThatShareAnEngineAddNoThreadOrDescriptor) {
  options.shared_engine = std::make_shared<Engine>(must(Engine::create()));
  const File file = scratch.open();
  const size_t threads = thread_count();
  const size_t descriptors = open_descriptor_count();
  std::vector<ExecuTorchLoader> loaders;
  loaders.reserve(10);
  for (int i = 0; i < 10; ++i) loaders.push_back(std::move(ExecuTorchLoader::from(file, 16, options).get()));
  EXPECT_LE(thread_count(), threads);
  EXPECT_EQ(open_descriptor_count(), descriptors);
  options.shared_engine.reset();
  for (const ExecuTorchLoader& loader : loaders)
    EXPECT_TRUE(holds(loader.load(7, 900'000, constant).get(), 7, 900'000));
}

TEST_F(ExecuTorch, TakesAUriAsTheStockDescriptorLoaderDoes) {
  const auto code_of = [&](const std::string& uri, size_t alignment = 16) {
    return ExecuTorchLoader::fromFileDescriptorUri(uri.c_str(), alignment, options).error();
  };
  const auto is_open = [](int fd) { return fcntl(fd, F_GETFD) >= 0; };
  const int fd = scratch.descriptor().release();
  const std::string number = std::to_string(fd);
  EXPECT_EQ(code_of("fd:///" + number, 3), Code::InvalidArgument);
  for (const std::string& uri :
       {scratch.path(), "fd://" + number, "fd:///" + number + "x", std::string("fd:///")})
    EXPECT_EQ(code_of(uri), Code::InvalidArgument) << uri;
  EXPECT_EQ(ExecuTorchLoader::fromFileDescriptorUri(nullptr).error(), Code::InvalidArgument);
  ASSERT_TRUE(is_open(fd));
  {
    const auto loader = ExecuTorchLoader::fromFileDescriptorUri(("fd:///00" + number).c_str());
    EXPECT_TRUE(holds(loader->load(7, 9000, constant).get(), 7, 9000));
  }
  EXPECT_FALSE(is_open(fd));

  EXPECT_EQ(code_of("fd:///" + number), Code::AccessFailed);
  EXPECT_EQ(code_of("fd:///-1"), Code::AccessFailed);
  const int folder = open(".", O_RDONLY | O_CLOEXEC);
  EXPECT_EQ(code_of("fd:///" + std::to_string(folder)), Code::AccessFailed);
  EXPECT_FALSE(is_open(folder));
}

TEST_F(ExecuTorch, OwnsTheDescriptorOfAUri) {
  for (const size_t alignment : {size_t{16}, size_t{3}}) {
    const int fd = scratch.descriptor().release();
    {
      const auto loader = ExecuTorchLoader::from(("fd:///" + std::to_string(fd)).c_str(), alignment);
      ASSERT_EQ(loader.error(), alignment == 3 ? Code::InvalidArgument : Code::Ok);
      EXPECT_TRUE(!loader.ok() || holds(loader->load(7, 9000, constant).get(), 7, 9000));
    }
    EXPECT_EQ(fcntl(fd, F_GETFD), -1);
  }
}

TEST_F(ExecuTorch, GivesExecuTorchsCodesAndTellsTheCause) {
  EXPECT_EQ(ExecuTorchLoader::from("no such file", 16, options).error(), Code::AccessFailed);
  EXPECT_NE(told.find("no such file"), std::string::npos);
  EXPECT_EQ(ExecuTorchLoader::from("fd:///abc").error(), Code::InvalidArgument);
  EXPECT_EQ(ExecuTorchLoader::from(nullptr).error(), Code::InvalidArgument);
  EXPECT_EQ(ExecuTorchLoader::from(scratch.open(), 0).error(), Code::InvalidArgument);
  EXPECT_EQ(make(size_t{1} << 62U).load(0, 1, constant).error(), Code::MemoryAllocationFailed);

  EXPECT_EQ(ExecuTorchLoader::from(scratch.open(), 16, {.cache = Cache::Direct, .mapped = true}).error(),
            Code::NotSupported);

  ExecuTorchLoader loader = make();
  EXPECT_EQ(loader.load(kSize, 0, constant)->size(), 0U);
  EXPECT_EQ(loader.load(kSize, 1, constant).error(), Code::InvalidArgument);
  EXPECT_EQ(loader.load(1, SIZE_MAX, constant).error(), Code::InvalidArgument);
  EXPECT_EQ(loader.load_into(0, 1, constant, nullptr), Code::InvalidArgument);
  const ExecuTorchLoader successor = std::move(loader);
  // NOLINTNEXTLINE(bugprone-use-after-move)
  EXPECT_EQ(loader.load(0, 1, constant).error(), Code::InvalidState);
}

}  // namespace
}  // namespace weightlift::testing
