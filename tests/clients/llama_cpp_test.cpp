// What the llama.cpp loader does that its runner can't show. test_llama_cpp.py runs this, with a model's path
// in WEIGHTLIFT_GGUF.

#include <fcntl.h>
#include <llama-cpp.h>
#include <unistd.h>

#include <fstream>

#include <weightlift/llama_cpp.h>

#include "support/fixtures.h"
#include "support/sandbox.h"
#include "system/faulty_fuse.h"

namespace weightlift::testing {
namespace {

class LlamaCpp : public ::testing::Test {
 protected:
  static void SetUpTestSuite() {
    llama_log_set([](ggml_log_level /*level*/, const char* /*text*/, void* /*unused*/) {}, nullptr);
    llama_backend_init();
  }

  void SetUp() override {
    const char* path = std::getenv("WEIGHTLIFT_GGUF");  // NOLINT(concurrency-mt-unsafe): none is set.
    ASSERT_NE(path, nullptr);
    path_ = path;
    params_.n_gpu_layers = 0;
    expected_ = logits_of(llama_model_load_from_file(path, params_));
    const UniqueFd fd = descriptor();
    fsync(fd.get());
    posix_fadvise(fd.get(), 0, 0, POSIX_FADV_DONTNEED);
  }

  // Frees the model.
  static std::vector<float> logits_of(llama_model* loaded) {
    const llama_model_ptr model(loaded);
    llama_context_params params = llama_context_default_params();
    params.n_ctx = 16;
    params.n_threads = params.n_threads_batch = 1;  // A forked child has lost OpenMP's threads.
    const llama_context_ptr context(llama_init_from_model(loaded, params));
    llama_token token = 42;
    EXPECT_EQ(llama_decode(context.get(), llama_batch_get_one(&token, 1)), 0);
    const float* logits = llama_get_logits_ith(context.get(), -1);
    return {logits, logits + llama_vocab_n_tokens(llama_model_get_vocab(loaded))};
  }

  UniqueFd descriptor(int flags = 0) const {
    return UniqueFd(open(path_.c_str(), O_RDONLY | O_CLOEXEC | flags));
  }
  File file() const { return must(File::open(path_)); }

  // A copy of the model's file, after `lead` bytes of something else.
  std::string content(size_t lead = 0) const {
    std::string bytes(lead + file().size(), '-');
    EXPECT_TRUE(std::ifstream(path_).read(&bytes[lead], static_cast<std::streamsize>(file().size())));
    return bytes;
  }

  Report load_rightly(const File& from, LlamaMemory memory = LlamaMemory::Auto) const {
    Report report;
    EXPECT_TRUE(logits_of(must(load_llama_model({from}, params_, {.memory = memory, .report = &report}))) ==
                expected_);
    return report;
  }

  std::string path_;
  llama_model_params params_ = llama_model_default_params();
  std::vector<float> expected_;
};

TEST_F(LlamaCpp, AMemfdLeavesThePageCacheAloneAndNoDescriptorOpen) {
  SKIP_WITHOUT_DIRECT_IO();
  const size_t descriptors = open_descriptor_count();
  params_.use_mmap = false;
  params_.use_direct_io = true;
  EXPECT_GT(load_rightly(file(), LlamaMemory::Memfd).bytes_in_place, file().size() * 9 / 10);
  EXPECT_LT(must(file().cached_bytes()), file().size() / 10);
  EXPECT_EQ(open_descriptor_count(), descriptors);
}

TEST_F(LlamaCpp, ReadsThroughThePageCacheWithoutAMappingToo) {
  params_.use_mmap = false;
  params_.use_direct_io = true;
  load_rightly(must(File::adopt(descriptor())));
  EXPECT_GT(must(file().cached_bytes()), file().size() / 2);
}

TEST_F(LlamaCpp, ReadsNoWeightsForAVocabulary) {
  params_.vocab_only = true;
  for (const LlamaMemory memory : {LlamaMemory::Auto, LlamaMemory::Memfd}) {
    Report report;
    report.bytes = 1;
    llama_model_free(must(load_llama_model(path_, params_, {.memory = memory, .report = &report})));
    EXPECT_EQ(report.bytes, 0U);
  }
}

TEST_F(LlamaCpp, CopiesAModelInsideAnotherFile) {
  const std::string archive = content(1234);
  const ScratchFile scratch(std::as_bytes(std::span(archive)));
  const Report report = load_rightly(must(scratch.open().slice(1234, file().size())));
  EXPECT_EQ(report.bytes - report.bytes_mapped, file().size());
}

TEST_F(LlamaCpp, LoadsTheFileThatItIsGivenWhateverHasItsPathNow) {
  std::string bytes = content();
  const ScratchFile original(std::as_bytes(std::span(bytes)));
  const File opened = original.open();
  std::fill(bytes.end() - 1'000'000, bytes.end(), '\0');
  const ScratchFile other(std::as_bytes(std::span(bytes)));
  ASSERT_EQ(std::rename(other.path().c_str(), original.path().c_str()), 0);
  load_rightly(opened);
}

TEST_F(LlamaCpp, CopiesAModelOnFuseSoThatAFailureIsNoSignal) {
  SKIP_WITHOUT_MOUNTS();
  if (access("/dev/fuse", W_OK) != 0) GTEST_SKIP() << "there is no /dev/fuse";
  const std::string bytes = content();
  FaultyFuse fuse(std::as_bytes(std::span(bytes)), /*page_cache=*/true);
  fuse->bad_offset = bytes.size() / 2;
  EXPECT_TRUE(fails(load_llama_model(fuse.path(), params_), ErrorCode::Io, {fuse.path()}));
  fuse->bad_offset = FuseState::kNever;
  const Report report =
      load_rightly(must(File::adopt(UniqueFd(open(fuse.path().c_str(), O_RDONLY | O_CLOEXEC)))));
  EXPECT_EQ(report.bytes - report.bytes_mapped, bytes.size());
}

TEST_F(LlamaCpp, NeedsNoRightToOpenFiles) {
  if (!landlock_is_available()) GTEST_SKIP() << "this kernel has no Landlock";
  SKIP_WITHOUT_DIRECT_IO();
  EXPECT_TRUE(passes_in_child([&] {
    const UniqueFd plain = descriptor();
    const UniqueFd direct = descriptor(O_DIRECT);
    const File by_path = file();
    ASSERT_EQ(lseek(plain.get(), 77, SEEK_SET), 77);
    forbid_opening_files();
    EXPECT_EQ(load_rightly(must(File::borrow(plain.get()))).bytes_mapped, by_path.size());
    EXPECT_EQ(lseek(plain.get(), 0, SEEK_CUR), 77);
    for (const File& unreachable : {must(File::borrow(direct.get())), by_path}) {
      const Report report = load_rightly(unreachable);
      EXPECT_EQ(report.bytes - report.bytes_mapped, by_path.size());
    }
  }));
}

TEST_F(LlamaCpp, TellsItsProgressAndCanBeCancelled) {
  struct Watcher {
    float latest = -1;
    float stop_at = 2;
  };
  params_.progress_callback = [](float progress, void* data) {
    Watcher& watcher = *static_cast<Watcher*>(data);
    EXPECT_GE(progress, std::exchange(watcher.latest, progress));
    return progress < watcher.stop_at;
  };
  for (const LlamaMemory memory : {LlamaMemory::Auto, LlamaMemory::Memfd}) {
    Watcher watcher;
    params_.progress_callback_user_data = &watcher;
    load_rightly(must(File::adopt(descriptor())), memory);
    EXPECT_EQ(watcher.latest, 1);
    watcher = {.stop_at = 0};
    EXPECT_TRUE(fails(load_llama_model(path_, params_, {.memory = memory}), ErrorCode::Cancelled));
  }
}

TEST_F(LlamaCpp, RefusesBadArguments) {
  EXPECT_TRUE(fails(load_llama_model(std::vector<File>(), params_), ErrorCode::InvalidArgument));
  EXPECT_TRUE(fails(load_llama_model("absent.gguf", params_), ErrorCode::NotFound, {"absent.gguf"}));
  EXPECT_TRUE(fails(load_llama_model("fd:///abc", params_), ErrorCode::InvalidArgument));
}

}  // namespace
}  // namespace weightlift::testing
