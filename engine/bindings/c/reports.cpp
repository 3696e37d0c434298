#include "arguments.h"

namespace weightlift::c {
namespace {

struct OwnedReport : weightlift_report {
  std::vector<std::string> sentences;
  std::vector<const char*> pointers;
};

}  // namespace

void give_report(Report report, weightlift_report** output) {
  if (output == nullptr) return;
  auto owned = std::make_unique<OwnedReport>();
  owned->sentences = std::move(report.fallbacks);
  for (const std::string& sentence : owned->sentences) owned->pointers.push_back(sentence.c_str());
  static_cast<weightlift_report&>(*owned) = {.struct_size = sizeof(weightlift_report),
                                             .bytes = report.bytes,
                                             .bytes_in_place = report.bytes_in_place,
                                             .bytes_staged = report.bytes_staged,
                                             .bytes_buffered = report.bytes_buffered,
                                             .bytes_read = report.bytes_read,
                                             .seconds = report.seconds,
                                             .tail_seconds = report.tail_seconds,
                                             .block_seconds = report.block_seconds,
                                             .fallbacks = owned->pointers.data(),
                                             .fallback_count = owned->pointers.size(),
                                             .queue = static_cast<int32_t>(report.queue),
                                             .reserved = 0};
  *output = owned.release();
}

}  // namespace weightlift::c

using namespace weightlift;
using namespace weightlift::c;

void weightlift_report_destroy(weightlift_report* report) { delete static_cast<OwnedReport*>(report); }
