// Bytes and routes, on each real queue.

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <set>
#include <thread>

#include "support/callbacks.h"
#include "support/random_batch.h"

namespace weightlift::testing {
namespace {

using Loading = OnEachQueue;
RUN_ON_EACH_QUEUE(Loading);

constexpr size_t kChunk = 128 << 10;

TEST_P(Loading, AnySizeIntoAnyAddress) {
  Engine engine = make_engine({.chunk_bytes = kChunk});
  for (const size_t around : {size_t{1}, size_t{512}, size_t{4096}, kChunk, 5 * kChunk}) {
    for (const size_t size : {around - 1, around, around + 1}) {
      const ScratchFile scratch(size);
      for (const size_t misalignment : {0U, 1U, 512U}) {
        for (const Cache cache : {Cache::Direct, Cache::Buffered, Cache::Auto}) {
          SCOPED_TRACE(::testing::Message()
                       << size << " bytes at +" << misalignment << ", cache " << static_cast<int>(cache));
          Guarded memory(size, misalignment);
          const Report report = must(engine.load(scratch.open(), memory.destination(), {.cache = cache}));
          EXPECT_TRUE(memory.holds(scratch.content()));
          EXPECT_EQ(report.queue, GetParam());
          EXPECT_EQ(report.bytes, size);
          EXPECT_EQ(report.bytes_read, size);
          EXPECT_TRUE(report.fallbacks.empty());
          if (cache == Cache::Auto) continue;
          const size_t blocks = cache == Cache::Direct ? size / 4096 * 4096 : 0;
          EXPECT_EQ(misalignment == 0 ? report.bytes_in_place : report.bytes_staged, blocks);
          EXPECT_EQ(report.bytes_buffered, size - blocks);
        }
      }
    }
  }
}

TEST_P(Loading, AWindowAtAnyOffsetLandsInPlaceInANewBuffer) {
  const ScratchFile scratch(3 << 20);
  Engine engine = make_engine();
  for (const size_t offset : {0U, 1U, 4U, 511U, 4095U, 4096U, 4097U}) {
    for (const size_t length : {0U, 1U, 4096U, 8191U, 2'500'000U}) {
      const File outer = must(scratch.open().slice(offset / 2, 2'600'000));
      const Loaded loaded =
          must(engine.load(must(outer.slice(offset - offset / 2, length)), {.cache = Cache::Direct}));
      EXPECT_TRUE(same_bytes(bytes_of(loaded.buffer), scratch.content().subspan(offset, length)));
      EXPECT_EQ(loaded.report.bytes_staged, 0U);
      EXPECT_LT(loaded.report.bytes_buffered, 8192U);
    }
  }
}

TEST_P(Loading, ALargeLoadIsStagedUnlessThePagesAreKnownToBeHuge) {
  constexpr size_t kSize = 16 << 20;
  const ScratchFile scratch(kSize);
  Engine engine = make_engine();
  const auto in_place = [&](MemoryHint hint, Cache cache) {
    Guarded memory(kSize);
    const Report report = must(engine.load(scratch.open(), memory.destination(hint), {.cache = cache}));
    EXPECT_TRUE(memory.holds(scratch.content()));
    EXPECT_EQ(report.bytes_buffered, 0U);
    return report.bytes_in_place;
  };
  EXPECT_EQ(in_place(MemoryHint::Unknown, Cache::Auto), 0U);
  EXPECT_EQ(in_place(MemoryHint::HugePages, Cache::Auto), kSize);
  EXPECT_EQ(in_place(MemoryHint::Unknown, Cache::Direct), kSize);
  EXPECT_EQ(must(engine.load(scratch.open())).report.bytes_in_place, kSize);
}

TEST_P(Loading, RandomBatchesOverManyFiles) {
  const ScratchFile a(400'001, 1);
  const ScratchFile b(128 << 10, 2);
  const ScratchFile c(3000, 3);
  const std::vector<KnownFile> files{
      {a.open(), a.content()},
      {must(File::adopt(b.descriptor())), b.content()},
      {c.open(), c.content()},
      {must(File::adopt(a.descriptor(O_DIRECT), {.reopen = false})), a.content()}};
  Engine engine = make_engine({.chunk_bytes = kChunk, .depth = 8, .staging_bytes = 4 * kChunk});
  const auto run_seeds = [&](uint64_t first) {
    for (uint64_t seed = first; seed < first + 100 && !HasFailure(); ++seed) {
      SCOPED_TRACE(::testing::Message() << "seed " << seed);
      Dice dice(seed);
      MemorySink sink;
      RandomBatch batch(dice, files, &sink);
      sink.memory = {batch.arena.data(), RandomBatch::kArenaBytes};
      Load load = must(engine.submit(batch.reads, {.cache = dice.among({Cache::Auto, Cache::Direct}),
                                                   .priority = dice.among({Priority::Low, Priority::High}),
                                                   .order = dice.among({Order::File, Order::Given})}));
      const bool cancels = dice.one_in(4);
      std::set<size_t> named;
      for (Next next; (next = load.next()).kind == Next::Kind::Ready;) {
        EXPECT_TRUE(named.insert(next.index).second);
        EXPECT_TRUE(batch.has_read(next.index));
        if (cancels) load.cancel();
      }
      if (const Result<Report> report = load.wait()) {
        EXPECT_EQ(named.size(), batch.reads.size());
        EXPECT_TRUE(batch.has_all());
      } else {
        EXPECT_TRUE(cancels && fails(report, ErrorCode::Cancelled)) << report.error().message();
        EXPECT_TRUE(batch.stayed_inside());
      }
    }
  };
  std::vector<std::jthread> threads;
  for (const uint64_t first : {0U, 100U, 200U, 300U}) threads.emplace_back(run_seeds, first);
}

TEST_P(Loading, OffsetsPastFourGibibytes) {
  constexpr uint64_t kStart = (uint64_t{1} << 32) - 300'001;
  const Bytes content = random_bytes(1'000'000);
  const ScratchFile scratch(0);
  ASSERT_EQ(pwrite(scratch.descriptor(O_WRONLY).get(), content.data(), content.size(), kStart), 1'000'000);
  const File file = scratch.open();
  ASSERT_EQ(file.size(), kStart + content.size());
  Engine engine = make_engine();
  for (const Cache cache : {Cache::Direct, Cache::Buffered}) {
    Guarded across(content.size(), kStart % 4096);
    Guarded rows(200);
    const Read strided{file, 0, 100, rows.destination(), {2, kStart + 900'000}};
    ASSERT_TRUE(
        must(engine.submit({{file, kStart, content.size(), across.destination()}, strided}, {.cache = cache}))
            .wait());
    EXPECT_TRUE(across.holds(content));
    EXPECT_TRUE(same_bytes(rows.bytes().first(100), std::vector<std::byte>(100)));
    EXPECT_TRUE(same_bytes(rows.bytes().last(100), content.subspan(900'000, 100)));
  }
}

// A sink stands in for the 4 GiB of memory.
TEST_P(Loading, OneReadLongerThanFourGibibytes) {
  constexpr uint64_t kMark = (uint64_t{1} << 32) + 5000;
  struct Counter : Sink {
    uint64_t size() const noexcept override { return UINT64_MAX; }
    void write(Chunk chunk, Done done) noexcept override {
      bytes += chunk.size;
      if (kMark - chunk.offset < chunk.size) mark = chunk.data[kMark - chunk.offset];
      done({});
    }
    uint64_t bytes = 0;
    std::byte mark{};
  } sink;
  const ScratchFile scratch(0);
  ASSERT_EQ(pwrite(scratch.descriptor(O_WRONLY).get(), "!", 1, kMark), 1);
  EXPECT_EQ(must(make_engine().load(scratch.open(), sink, {.cache = Cache::Direct})).bytes, kMark + 1);
  EXPECT_EQ(sink.bytes, kMark + 1);
  EXPECT_EQ(sink.mark, std::byte{'!'});
}

TEST_P(Loading, ADirectLoadCachesOnlyItsEdges) {
  const ScratchFile scratch((8 << 20) + 100);
  if (scratch.cached_bytes() != 0) GTEST_SKIP() << "this filesystem keeps the file cached";
  Engine engine = make_engine();
  const Report report = must(engine.load(must(scratch.open().slice(100, 8 << 20)))).report;
  EXPECT_LE(scratch.cached_bytes(), 2U * static_cast<size_t>(sysconf(_SC_PAGESIZE)));
  EXPECT_GT(report.block_seconds, 0);
  EXPECT_GT(report.tail_seconds, 0);
  EXPECT_GE(report.seconds, std::max(report.block_seconds, report.tail_seconds));

  must(engine.load(scratch.open(), {.cache = Cache::Buffered}));
  EXPECT_GE(scratch.cached_bytes(), 8U << 20);
}

// The kernel can't pin secret memory, just as it can't pin a mapped dma-buf.
TEST_P(Loading, UnpinnableMemoryStaysDirect) {
  constexpr size_t kSize = 1 << 20;
  const UniqueFd secret(static_cast<int>(syscall(SYS_memfd_secret, 0)));
  if (!secret || ftruncate(secret.get(), kSize) != 0) GTEST_SKIP() << "this kernel has no memfd_secret";
  void* memory = mmap(nullptr, kSize, PROT_READ | PROT_WRITE, MAP_SHARED, secret.get(), 0);
  if (memory == MAP_FAILED) GTEST_SKIP() << "the locked-memory limit is too low for memfd_secret";
  Engine engine = make_engine({.chunk_bytes = kChunk});
  for (const MemoryHint hint : {MemoryHint::Unknown, MemoryHint::Unpinnable}) {
    const ScratchFile scratch(kSize, static_cast<unsigned>(hint));
    const Report report = must(engine.load(scratch.open(), {memory, kSize, hint}, {.cache = Cache::Direct}));
    EXPECT_TRUE(same_bytes({static_cast<std::byte*>(memory), kSize}, scratch.content()));
    EXPECT_EQ(report.bytes_staged, kSize);
    EXPECT_EQ(report.fallbacks.size(), hint == MemoryHint::Unknown ? 1U : 0U);
  }
  munmap(memory, kSize);
}

TEST_P(Loading, AFileThatShrankIsAnErrorAndTheNextLoadWorks) {
  Engine engine = make_engine({.chunk_bytes = kChunk});
  for (const size_t left : {size_t{0}, 2 * kChunk, 2 * kChunk + 777, 4 * kChunk + 99}) {
    const ScratchFile scratch(4 * kChunk + 100);
    const File file = scratch.open();
    ASSERT_EQ(truncate(scratch.path().c_str(), static_cast<off_t>(left)), 0);
    for (const Cache cache : {Cache::Auto, Cache::Direct, Cache::Buffered}) {
      Guarded memory(file.size());
      EXPECT_TRUE(fails(engine.load(file, memory.destination(), {.cache = cache}), ErrorCode::Truncated,
                        {scratch.path(), "offset", "shrank"}));
      EXPECT_TRUE(memory.holds(memory.bytes()));
    }
    EXPECT_TRUE(same_bytes(bytes_of(must(engine.load(must(file.slice(0, left)))).buffer),
                           scratch.content().first(left)));
  }
}

TEST_P(Loading, AMemfdIsBufferedAndSaysWhy) {
  UniqueFd memfd(memfd_create("weights", MFD_CLOEXEC));
  const Bytes content = random_bytes(100'000);
  ASSERT_EQ(write(memfd.get(), content.data(), content.size()), 100'000);
  const File file = must(File::adopt(std::move(memfd)));
  Engine engine = make_engine();
  const Loaded loaded = must(engine.load(file));
  EXPECT_TRUE(same_bytes(bytes_of(loaded.buffer), content));
  EXPECT_TRUE(noted_once(loaded.report, "already in memory"));
  EXPECT_TRUE(fails(engine.load(file, {.cache = Cache::Direct}), ErrorCode::Unsupported));
}

}  // namespace
}  // namespace weightlift::testing
