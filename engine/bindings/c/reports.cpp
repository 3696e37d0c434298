#include "arguments.h"

namespace weightlift::c {
namespace {

struct OwnedReport : weightlift_report {
  Report source;  // It holds the texts.
  std::vector<const char*> pointers;
};

}  // namespace

void give_report(Report given, weightlift_report** output) {
  if (output == nullptr) return;
  auto owned = std::make_unique<OwnedReport>();
  const Report& report = owned->source = std::move(given);
  for (const std::string& sentence : report.fallbacks) owned->pointers.push_back(sentence.c_str());
  static_cast<weightlift_report&>(*owned) = {
      .struct_size = sizeof(weightlift_report),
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
      .reserved = 0,
      .storage = report.storage.c_str(),
      .why_way = report.why_way.c_str(),
      .why_staged = report.why_staged.c_str(),
      .way = static_cast<int32_t>(report.way),
      .huge_pages = report.huge_pages ? int32_t{*report.huge_pages} : -1,
      .requests = report.requests,
      .largest_request_bytes = report.largest_request_bytes,
      .storage_seconds = report.storage_seconds,
      .fault_seconds = report.fault_seconds,
      .copy_seconds = report.copy_seconds,
      .sink_seconds = report.sink_seconds,
      .wait_seconds = report.wait_seconds,
      .bytes_mapped = report.bytes_mapped};
  *output = owned.release();
}

}  // namespace weightlift::c

using namespace weightlift;
using namespace weightlift::c;

void weightlift_report_destroy(weightlift_report* report) { delete static_cast<OwnedReport*>(report); }
