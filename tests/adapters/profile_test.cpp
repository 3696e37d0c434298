#include <weightlift/profile.h>

#include "support/fixtures.h"

namespace weightlift::testing {
namespace {

// Version 1, as users have stored it. Never change this text: every later release must read it.
constexpr std::string_view kVersion1 = R"(weightlift-profile 1
# mode          bytes_per_second  cpu_us_per_gb  chunk_bytes  depth
auto                  3900000000         110000      2097152     16
pool-buffered         1500000000         800000      2097152     16
pool-direct           4000000000         130000       524288     64
read                  1000000000         950000            0      0
uring-direct          3800000000         100000      8388608      4
end
)";

std::string replaced(std::string_view from, std::string_view to) {
  std::string text(kVersion1);
  for (size_t at = 0; (at = text.find(from, at)) != std::string::npos; at += to.size())
    text.replace(at, from.size(), to);
  return text;
}

auto fields(const Options& options) {
  return std::tuple(options.queue, options.chunk_bytes, options.depth, options.threads);
}

TEST(Profile, LooksModesUpAndAMissingOneIsTheWorst) {
  const ScratchFile stored(std::as_bytes(std::span(kVersion1)));
  const Profile profile = must(Profile::read(stored.open()));
  const ModePerformance found = profile.find("pool-direct");
  EXPECT_EQ(std::tuple(found.bytes_per_second, found.cpu_seconds_per_gb, found.chunk_bytes, found.depth),
            std::tuple(4e9, 0.13, 524288, 64));
  EXPECT_EQ(profile.find("pool").bytes_per_second, 0);
  EXPECT_GT(profile.find("pool").cpu_seconds_per_gb, 1e300);
}

TEST(Profile, UringAndDirectWinUnlessClearlyBeaten) {
  const Profile close = must(Profile::parse(kVersion1));
  EXPECT_EQ(fields(close.best_options()), std::tuple(Queue::Auto, 8388608, 4, 0));
  EXPECT_EQ(fields(close.best_options(Queue::Uring)), std::tuple(Queue::Uring, 8388608, 4, 0));
  EXPECT_EQ(fields(close.best_options(Queue::Pool)), std::tuple(Queue::Pool, 524288, 64, 64));
  EXPECT_EQ(close.best_cache(), Cache::Auto);

  EXPECT_EQ(must(Profile::parse(replaced("4000000000", "5000000000"))).best_options().queue, Queue::Pool);
  const Profile buffered = must(Profile::parse(replaced("1500000000", "9000000000")));
  EXPECT_EQ(fields(buffered.best_options()), std::tuple(Queue::Pool, 2097152, 16, 16));
  EXPECT_EQ(buffered.best_cache(), Cache::Buffered);
  EXPECT_EQ(buffered.best_cache(Queue::Uring), Cache::Auto);

  EXPECT_EQ(fields(must(Profile::parse("weightlift-profile 1\nend")).best_options()), fields({}));
}

TEST(Profile, SurvivesEditorsAndUnknownModes) {
  for (const std::string& text :
       {replaced("\n", "\r\n"), replaced("\n", "\r"), replaced("\n", " \t\n\n"), replaced("  ", "\t"),
        "\xef\xbb\xbf" + std::string(kVersion1), replaced("end\n", "warp-drive 1 1 0 0 # later\nend")}) {
    EXPECT_EQ(must(Profile::parse(text)).find("uring-direct").depth, 4U);
  }
}

TEST(Profile, DamageIsNamed) {
  const auto refused = [](const std::string& text, const char* cause) {
    return fails(Profile::parse(text), ErrorCode::InvalidArgument, {cause, "--save-profile"});
  };
  EXPECT_TRUE(refused("", "empty"));
  EXPECT_TRUE(refused("{}", "line 1: a profile is"));
  EXPECT_TRUE(refused(std::string(100'000, '\n'), "64 KiB"));
  EXPECT_TRUE(refused(replaced("read ", "auto "), "line 6: 'auto' is repeated or out of order"));
  EXPECT_TRUE(refused(replaced("pool-buffered", "pool-direct"), "line 5"));
  EXPECT_TRUE(refused(replaced("read ", "Read "), "not a mode's name"));
  EXPECT_TRUE(refused(replaced(" 64\n", "\n"), "this has 4"));
  EXPECT_TRUE(refused(replaced("524288", "524289"), "multiple of 4096"));
  EXPECT_TRUE(refused(replaced(" 64\n", " 4097\n"), "at most 4096"));
  EXPECT_TRUE(refused(replaced("end", "end\nread 1 1 0 0"), "after 'end'"));
  for (const char* number : {"-1", "4e9", "4,000", "nan", "99999999999999999999"}) {
    EXPECT_TRUE(refused(replaced("4000000000", number), number));
  }
  EXPECT_TRUE(
      fails(Profile::parse(replaced("profile 1", "profile 2")), ErrorCode::Unsupported, {"version 2"}));
  for (size_t length = 0; length + 1 < kVersion1.size(); ++length)
    EXPECT_FALSE(Profile::parse(kVersion1.substr(0, length))) << length;
}

}  // namespace
}  // namespace weightlift::testing
