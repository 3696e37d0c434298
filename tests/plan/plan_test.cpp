#include "plan/plan.h"

#include <cstring>

#include "plan/batch.h"
#include "simulation/imaginary_file.h"
#include "support/random_batch.h"

namespace weightlift::testing {
namespace {

using detail::Batch;
using detail::Chunk;
using detail::Piece;
using detail::Plan;
using detail::Route;
using detail::Routes;
using detail::Span;

std::vector<Chunk> cut(const Batch& batch, const Routes& routes, uint64_t chunk_bytes,
                       Order order = Order::File, uint64_t streamed_bytes = 0) {
  std::vector<Chunk> chunks;
  for (Plan plan(batch.spans, order); !plan.done();)
    chunks.push_back(plan.next(routes, {chunk_bytes, streamed_bytes}));
  return chunks;
}

void check_shape(const Chunk& chunk, const Routes& routes, uint64_t chunk_bytes) {
  ASSERT_GT(chunk.length, 0U);
  ASSERT_LE(chunk.length, !routes.direct && chunk.address != nullptr ? 4 * chunk_bytes : chunk_bytes);
  if (chunk.route == Route::Buffered) {
    ASSERT_EQ(chunk.offset, chunk.wanted_begin) << "a buffered read is never padded";
    ASSERT_EQ(chunk.offset + chunk.length, chunk.wanted_end);
    if (routes.direct) {
      ASSERT_TRUE(routes.buffered_edges);
      ASSERT_GT(detail::align_up(chunk.offset, routes.block) + routes.block, chunk.wanted_end)
          << "a whole block went through the cache";
    }
  } else {
    ASSERT_TRUE(routes.direct);
    ASSERT_EQ(chunk.offset % routes.block, 0U);
    ASSERT_EQ(chunk.length % routes.block, 0U);
    ASSERT_EQ(detail::address_of(chunk.address) % routes.block, 0U);
    ASSERT_EQ(chunk.route == Route::InPlace, chunk.address != nullptr);
    ASSERT_TRUE(routes.in_place || chunk.route != Route::InPlace);
  }
  ASSERT_TRUE(routes.into_destination || chunk.address == nullptr);
}

// Carries a chunk out as the engine would, and returns how many bytes it delivered.
uint64_t carry_out(const Chunk& chunk, const Batch& batch, Bytes file) {
  if (chunk.address != nullptr) {
    EXPECT_LE(chunk.offset + chunk.length, file.size());
    std::memcpy(chunk.address, &file[chunk.offset], chunk.length);
    return chunk.length;
  }
  uint64_t delivered = 0;
  for (const Piece& piece : chunk.pieces) {
    const Span& span = batch.spans[piece.span];
    EXPECT_EQ(span.source, chunk.source);
    EXPECT_GE(span.offset_at(piece.begin), chunk.offset);
    EXPECT_LE(span.end_at(piece.end), chunk.offset + chunk.length);
    for (uint64_t at = piece.begin; at < piece.end; at = span.row_end(at)) {
      std::memcpy(span.memory + at, &file[span.offset_at(at)], std::min(piece.end, span.row_end(at)) - at);
    }
    delivered += piece.end - piece.begin;
  }
  return delivered;
}

class PlanTest : public ::testing::Test {
 protected:
  static KnownFile make_file(unsigned number, size_t size) {
    return {imaginary_file(number, size), random_bytes(size, number)};
  }

  KnownFile file_ = make_file(0, 8 << 20);
};

// Delivering as many bytes as were asked for, all of them right, means that each was covered exactly once.
TEST_F(PlanTest, CoversEveryByteOnceAndNothingElse) {
  const std::vector<KnownFile> files{make_file(1, 400'001), make_file(2, 128 << 10)};
  for (uint64_t seed = 0; seed < 3000 && !HasFailure(); ++seed) {
    SCOPED_TRACE(::testing::Message() << "seed " << seed);
    Dice dice(seed);
    const RandomBatch random(dice, files);
    const Order order = dice.among({Order::File, Order::Given});
    const Routes routes{.block = dice.among<uint64_t>({4096, 4096, 16384}),
                        .direct = !dice.one_in(5),
                        .in_place = !dice.one_in(5),
                        .buffered_edges = !dice.one_in(5),
                        .into_destination = !dice.one_in(5)};
    const uint64_t chunk_bytes = routes.block * dice.among<uint64_t>({1, 3, 32, 256});
    const Batch batch = must(Batch::from(random.reads, {.order = order}));

    uint64_t delivered = 0;
    for (const Chunk& chunk :
         cut(batch, routes, chunk_bytes, order, dice.among<uint64_t>({0, 4 * chunk_bytes}))) {
      ASSERT_NO_FATAL_FAILURE(check_shape(chunk, routes, chunk_bytes));
      const size_t read = batch.members[batch.spans[chunk.pieces.front().span].first_member].read;
      delivered += carry_out(chunk, batch, files[random.wanted[read].file].content);
    }
    EXPECT_EQ(delivered, random.bytes);
    EXPECT_TRUE(random.has_all());
  }
}

TEST_F(PlanTest, AnUnalignedReadHasAHeadABodyInPlaceAndATail) {
  Guarded memory(200'000, 100);
  const auto chunks =
      cut(must(Batch::from({{file_.file, 100, 200'000, memory.destination()}}, {})), {}, 1 << 20);
  ASSERT_EQ(chunks.size(), 3U);
  EXPECT_EQ(std::tuple(chunks[0].route, chunks[0].offset, chunks[0].length),
            std::tuple(Route::Buffered, 100, 3996));
  EXPECT_EQ(std::tuple(chunks[1].route, chunks[1].offset, chunks[1].length),
            std::tuple(Route::InPlace, 4096, 192'512));
  EXPECT_EQ(std::tuple(chunks[2].route, chunks[2].offset, chunks[2].length),
            std::tuple(Route::Buffered, 196'608, 3492));
  EXPECT_EQ(chunks[2].address, memory.data() + 196'508);
}

TEST_F(PlanTest, WhereverAHugePageEndsOnlyTheTailIsStaged) {
  constexpr uint64_t kBlocks = 4 << 20;
  Buffer memory = must(Buffer::allocate(2 * kBlocks));
  for (uint64_t lead = 0; lead < 2 << 20; lead += 4096) {
    const Batch batch =
        must(Batch::from({{imaginary_file(0, kBlocks + 9), 0, kBlocks + 9, {memory, lead}}}, {}));
    uint64_t in_place = 0;
    for (const Chunk& chunk : cut(batch, {.buffered_edges = false}, 2 << 20))
      in_place += chunk.route == Route::InPlace ? chunk.length : 0;
    ASSERT_EQ(in_place, kBlocks) << lead;
  }
}

TEST_F(PlanTest, SmallNeighboursShareChunks) {
  Guarded memory(4 << 20);
  std::vector<Read> packed;
  std::vector<Read> apart;
  for (size_t i = 0; i < 4096; ++i) {
    packed.push_back({file_.file, i * 1024, 1024, {memory.data() + i * 1024, 1024}});
    apart.push_back({file_.file, i * 1024 + 24, 1000, {memory.data() + i * 1000, 1000}});
  }
  const auto in_place = cut(must(Batch::from(packed, {})), {}, 1 << 20);
  ASSERT_LE(in_place.size(), 5U);
  for (const Chunk& chunk : in_place) EXPECT_EQ(chunk.route, Route::InPlace);
  EXPECT_EQ(cut(must(Batch::from(apart, {})), {}, 1 << 20).size(), 5U);  // A head, then four staged.
}

TEST_F(PlanTest, AMillionCloseRowsAreOnePiecePerChunk) {
  Guarded memory(2 << 20);
  const auto chunks =
      cut(must(Batch::from({{file_.file, 0, 2, memory.destination(), {1 << 20, 8}}}, {})), {}, 1 << 20);
  EXPECT_EQ(chunks.size(), 9U);
  for (const Chunk& chunk : chunks) EXPECT_EQ(chunk.pieces.size(), 1U);
}

TEST_F(PlanTest, WideGapsAreNotReadAndInnerRowsStayDirect) {
  Guarded memory(80'000);
  const auto chunks = cut(
      must(Batch::from({{file_.file, 50, 10'000, memory.destination(), {8, 1'000'000}}}, {})), {}, 1 << 20);
  uint64_t read = 0;
  size_t buffered = 0;
  for (const Chunk& chunk : chunks) {
    read += chunk.length;
    buffered += chunk.route == Route::Buffered ? 1 : 0;
  }
  EXPECT_LE(read, 8U * 16384);
  EXPECT_EQ(buffered, 2U);
}

TEST_F(PlanTest, OrderIsTheFilesOrAsGiven) {
  Guarded memory(3 << 12);
  const std::vector<Read> reads{{file_.file, 8192, 4096, {memory.data(), 4096}},
                                {file_.file, 1 << 20, 4096, {memory.data() + 4096, 4096}},
                                {file_.file, 0, 4096, {memory.data() + 8192, 4096}}};
  const auto offsets = [&](Order order) {
    std::vector<uint64_t> all;
    for (const Chunk& chunk : cut(must(Batch::from(reads, {.order = order})), {}, 4096, order))
      all.push_back(chunk.offset);
    return all;
  };
  EXPECT_EQ(offsets(Order::File), (std::vector<uint64_t>{0, 8192, 1 << 20}));
  EXPECT_EQ(offsets(Order::Given), (std::vector<uint64_t>{8192, 1 << 20, 0}));
}

}  // namespace
}  // namespace weightlift::testing
