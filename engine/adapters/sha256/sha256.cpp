#include <openssl/evp.h>

#include <array>
#include <string>

#include <fmt/ranges.h>
#include <weightlift/sha256.h>

#include "common/failure.h"
#include "common/sha256_digits.h"

namespace weightlift {
namespace {

using detail::make_error;

class Sha256Observer final : public Observer {
 public:
  Sha256Observer(const File& file, std::string expected)
      : name_(file.name()), size_(file.size()), expected_(std::move(expected)) {}

  Result<void> start() {
    if (context_ && EVP_DigestInit_ex(context_.get(), EVP_sha256(), nullptr) == 1) return {};
    return broken();
  }

  Result<void> observe(Chunk chunk) noexcept override {
    if (finished_ || chunk.offset != seen_) return not_whole();
    seen_ += chunk.size;
    if (EVP_DigestUpdate(context_.get(), chunk.data, chunk.size) != 1) return broken();
    return {};
  }

  Result<void> finish() noexcept override {
    if (std::exchange(finished_, true) || seen_ != size_) return not_whole();
    std::array<unsigned char, 32> digest{};
    if (EVP_DigestFinal_ex(context_.get(), digest.data(), nullptr) != 1) return broken();
    return detail::without_throwing([&] { return compare(fmt::format("{:02x}", fmt::join(digest, ""))); });
  }

 private:
  Result<void> compare(const std::string& actual) const {
    if (actual == expected_) return {};
    return make_error(
        ErrorCode::DigestMismatch, 0,
        FMT_COMPILE(
            "'{}' has the SHA-256 {}, not {}: download it again, or check that the digest is this file's"),
        name_, actual, expected_);
  }

  static Error broken() {
    return {ErrorCode::Unsupported, "libcrypto refused to compute SHA-256: check OpenSSL's configuration"};
  }

  Error not_whole() const {
    return make_error(
        ErrorCode::InvalidArgument, 0,
        FMT_COMPILE("can't verify '{}': give its observer to one load that reads each byte of it once"),
        name_);
  }

  std::string name_;
  uint64_t size_;
  std::string expected_;
  uint64_t seen_ = 0;
  bool finished_ = false;
  std::unique_ptr<EVP_MD_CTX, decltype(&EVP_MD_CTX_free)> context_{EVP_MD_CTX_new(), EVP_MD_CTX_free};
};

}  // namespace

Result<std::unique_ptr<Observer>> make_sha256_observer(const File& file, std::string_view hex) noexcept {
  return detail::without_throwing([&]() -> Result<std::unique_ptr<Observer>> {
    std::optional<std::string> digits = detail::sha256_digits(hex);
    if (!digits) {
      return make_error(ErrorCode::InvalidArgument, 0,
                        FMT_COMPILE("'{}' is no SHA-256 digest: give its 64 hexadecimal digits"),
                        std::string(hex));
    }
    auto observer = std::make_unique<Sha256Observer>(file, std::move(*digits));
    if (auto started = observer->start(); !started) return started.error();
    return std::unique_ptr<Observer>(std::move(observer));
  });
}

}  // namespace weightlift
