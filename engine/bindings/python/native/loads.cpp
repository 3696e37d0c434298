// Loads in flight. Each is used by one thread at a time, and keeps its loader alive.

#include <nanobind/stl/unique_ptr.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <deque>
#include <memory>
#include <numeric>
#include <optional>

#include "cached_copier.h"
#include "common/reusable_cuda_sink.h"
#include "loader.h"

namespace weightlift::python {
namespace {

// While it lives, the buffer can be neither freed nor resized.
class WritableView {
 public:
  explicit WritableView(nb::handle buffer) {
    if (PyObject_GetBuffer(buffer.ptr(), &view_, PyBUF_WRITABLE | PyBUF_C_CONTIGUOUS) != 0)
      throw nb::python_error();
    if (nb::isinstance<Memory>(buffer)) whole_.emplace(nb::inst_ptr<Memory>(buffer)->buffer());
    if (!whole_) whole_.emplace(view_.buf, static_cast<size_t>(view_.len));
  }
  WritableView(const WritableView&) = delete;
  WritableView& operator=(const WritableView&) = delete;
  ~WritableView() { PyBuffer_Release(&view_); }

  Destination at(uint64_t offset) const { return whole_->after(offset); }

  size_t size() const { return static_cast<size_t>(view_.len); }

 private:
  Py_buffer view_{};
  std::optional<Destination> whole_;
};

// A forked child must neither use nor destroy a sink, so there this only lets go of it.
struct CudaSink {
  explicit CudaSink(uintptr_t stream) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr): PyTorch gives streams and addresses as integers.
    auto* const queue = reinterpret_cast<CUstream_st*>(stream);
    sink.reset(or_throw(without_gil([&] { return detail::make_reusable_cuda_sink(queue); })).release(),
               [owner = getpid()](const detail::ReusableCudaSink* made) {
                 if (getpid() == owner) delete made;
               });
  }

  std::shared_ptr<detail::ReusableCudaSink> sink;
};

// One load, and what it writes to, which must be destroyed after it.
class Batch {
 public:
  explicit Batch(Loader& loader) : loader_(&loader) {}
  Batch(const Batch&) = delete;
  Batch& operator=(const Batch&) = delete;
  ~Batch() { close(); }

  // `after` is a load that must succeed before this one starts, or null.
  void submit(const std::vector<Read>& reads, const Batch* after) {
    LoadOptions options{.cache = loader_->cache()};
    if (after != nullptr && after->load_) options.wait_for.push_back(after->load_->fence());
    load_ = or_throw(without_gil([&] { return loader_->engine().submit(reads, options); }));
  }

  // Whether it has succeeded within the time. A wait that is short lets Python look for Ctrl-C.
  bool wait(int milliseconds) {
    const Load& load = open();
    if (!without_gil([&] { return load.wait_for(std::chrono::milliseconds(milliseconds)); })) return false;
    const Report report = or_throw(load.wait());
    if (!std::exchange(succeeded_, true)) loader_->account_for(report);
    return true;
  }

  uint64_t bytes_done() { return open().progress().bytes_done; }

  // One for each region of load_to_new_memory(), once that has succeeded.
  nb::object memories() {
    open();
    if (!succeeded_) throw nb::value_error("the load hasn't succeeded");
    if (!owners.is_valid()) {
      nb::list made;
      for (size_t i = 0; i < buffers.size(); ++i) made.append(Memory(std::move(buffers[i]), are_mapped[i]));
      owners = made;
    }
    return owners;
  }

  void close() {
    if (load_) without_gil([this] { load_.reset(); });
    buffers.clear();
    attachment.reset();
    view.reset();
    owners.reset();
  }

  std::unique_ptr<WritableView> view;
  std::vector<Buffer> buffers;
  std::vector<bool> are_mapped;      // For each of the buffers.
  nb::object owners;                 // Of memory that it writes to, or has written.
  std::shared_ptr<void> attachment;  // Its ranges in a CUDA sink.

 private:
  const Load& open() const {
    if (!load_) throw nb::value_error("the load is closed");
    return *load_;
  }

  Loader* loader_;
  std::optional<Load> load_;
  bool succeeded_ = false;
};

std::vector<detail::Placeable> parts_for(const std::vector<Region>& regions) {
  std::vector<detail::Placeable> parts(regions.size());
  std::transform(regions.begin(), regions.end(), parts.begin(), part_for);
  return parts;
}

// `destination_of` is called with each part and its number.
template <typename DestinationOf>
std::vector<Read> reads_of(const std::vector<detail::Placeable>& parts, const DestinationOf& destination_of) {
  std::vector<Read> reads;
  reads.reserve(parts.size());
  for (size_t i = 0; i < parts.size(); ++i) reads.push_back(parts[i].read_into(destination_of(parts[i], i)));
  return reads;
}

std::unique_ptr<Batch> load_to_new_memory(Loader& loader, const std::vector<Region>& regions,
                                          const Batch* after) {
  auto batch = std::make_unique<Batch>(loader);
  std::vector<detail::Placeable> parts = parts_for(regions);
  batch->buffers = without_gil([&] { return detail::place_parts(parts, loader.maps()); });
  for (const detail::Placeable& part : parts) batch->are_mapped.push_back(part.is_mapped);
  batch->submit(reads_of(parts, [&](const auto& part, size_t i) { return part.within(batch->buffers[i]); }),
                after);
  return batch;
}

std::unique_ptr<Batch> load_to_buffer(Loader& loader, const std::vector<Region>& regions, nb::handle buffer,
                                      const std::vector<uint64_t>& offsets, const Batch* after) {
  auto batch = std::make_unique<Batch>(loader);
  batch->view = std::make_unique<WritableView>(buffer);
  batch->submit(
      reads_of(parts_for(regions), [&](const auto&, size_t i) { return batch->view->at(offsets.at(i)); }),
      after);
  return batch;
}

// Each range is a file, its mapping from map_file(), an offset and a size.
std::unique_ptr<Batch> load_to_mappings(
    Loader& loader, const std::vector<std::tuple<const File*, Memory*, uint64_t, uint64_t>>& ranges) {
  std::vector<Read> reads;
  reads.reserve(ranges.size());
  for (const auto& [file, mapping, offset, size] : ranges)
    reads.emplace_back(*file, offset, size, Destination::in_mapping(mapping->buffer(), offset));
  auto batch = std::make_unique<Batch>(loader);
  batch->submit(reads, nullptr);
  return batch;
}

// NOLINTBEGIN(performance-no-int-to-ptr)
std::unique_ptr<Batch> load_to_host_addresses(Loader& loader, const std::vector<Region>& regions,
                                              const std::vector<uintptr_t>& addresses) {
  auto batch = std::make_unique<Batch>(loader);
  const auto destination_of = [&](const detail::Placeable& part, size_t i) {
    return Destination(reinterpret_cast<void*>(addresses.at(i)), static_cast<size_t>(part.bytes));
  };
  batch->submit(reads_of(parts_for(regions), destination_of), nullptr);
  return batch;
}

std::unique_ptr<Batch> load_to_cuda_addresses(Loader& loader, const std::vector<Region>& regions,
                                              const std::vector<uintptr_t>& addresses, nb::object tensors,
                                              const CudaSink& cuda, const Batch* after) {
  const std::vector<detail::Placeable> parts = parts_for(regions);
  const auto& sink = cuda.sink;
  std::vector<CudaRange> ranges;
  uint64_t size = 0;
  for (size_t i = 0; i < parts.size(); size += parts[i++].bytes)
    ranges.push_back({reinterpret_cast<void*>(addresses.at(i)), static_cast<size_t>(parts[i].bytes)});
  auto batch = std::make_unique<Batch>(loader);
  batch->owners = std::move(tensors);
  uint64_t offset = or_throw(without_gil([&] { return sink->attach(ranges); }));
  batch->attachment.reset(sink.get(), [sink, offset, size, owner = getpid()](void*) {
    if (getpid() == owner) sink->detach(offset, size);
  });
  const auto destination_of = [&](const detail::Placeable& part, size_t) {
    return Destination(*sink, std::exchange(offset, offset + part.bytes));
  };
  batch->submit(reads_of(parts, destination_of), after);
  return batch;
}

// Copies regions out of the page cache to host addresses, up to the first that isn't there. Returns how many.
size_t copy_while_cached(Loader& loader, const std::vector<Region>& regions,
                         const std::vector<uintptr_t>& addresses) {
  CachedCopier copier(loader);
  size_t count = 0;
  for (const detail::Placeable& part : parts_for(regions)) {
    if (!copier.would_copy(part) || !copier.copy(part, reinterpret_cast<std::byte*>(addresses.at(count))))
      break;
    heed_signals();
    ++count;
  }
  return count;
}
// NOLINTEND(performance-no-int-to-ptr)

// Where load_to_new_memory() would put each region in its one allocation.
std::vector<uint64_t> lay_out(const std::vector<Region>& regions) {
  std::vector<uint64_t> offsets;
  for (const Extent extent : detail::lay_out_parts(parts_for(regions)).extents)
    offsets.push_back(extent.offset);
  return offsets;
}

// Reads the region once for each of `shifts`, that many bytes further on in its file, and packs the results.
// All of that is repeated by `outer`, as a region's run is by its steps.
//
// Equal ranges share a batch, so the engine reads them once. A short first batch keeps the drive busy while
// the rest is prepared. The engine takes 240 bytes for each range, so a very long list is cut further.
Memory gather(Loader& loader, const Region& region, const std::vector<uint64_t>& shifts, const Steps& outer) {
  constexpr size_t kMostReads = 1 << 16;
  const detail::Placeable row = part_for(region);
  const detail::Placeable starts = part_for({row.file, 0, 1, outer, 1});
  Buffer buffer = or_throw(Buffer::allocate(row.bytes * shifts.size() * starts.bytes));

  std::vector<size_t> order(shifts.size());
  std::iota(order.begin(), order.end(), size_t{0});
  std::sort(order.begin(), order.end(), [&](size_t a, size_t b) { return shifts[a] < shifts[b]; });
  std::deque<Batch> batches;
  const auto wait_until_left = [&](size_t count) {
    for (; batches.size() > count; batches.pop_front()) {
      while (!batches.front().wait(50)) heed_signals();
    }
    heed_signals();
  };
  std::vector<Read> reads;
  size_t most_reads = 512;
  for (uint64_t repeat = 0; repeat < starts.bytes; ++repeat) {
    for (const size_t i : order) {
      const uint64_t offset = row.offset + starts.offset_of_run(repeat) + shifts[i];
      if (reads.size() >= most_reads && offset != reads.back().offset) {
        wait_until_left(1);
        batches.emplace_back(loader).submit(std::exchange(reads, {}), nullptr);
        most_reads = kMostReads;
      }
      reads.push_back(row.read_into(Destination(buffer, (repeat * shifts.size() + i) * row.bytes)));
      reads.back().offset = offset;
    }
  }
  batches.emplace_back(loader).submit(reads, nullptr);
  wait_until_left(0);
  return Memory(std::move(buffer));
}

}  // namespace

void add_loads(nb::module_& module) {
  nb::class_<Batch>(module, "Load")
      .def("wait", &Batch::wait)
      .def("bytes_done", &Batch::bytes_done)
      .def("memories", &Batch::memories)
      .def("close", &Batch::close);
  nb::class_<CudaSink>(module, "CudaSink").def(nb::init<uintptr_t>());

  const nb::keep_alive<0, 1> keeps_loader;
  const nb::arg given;
  const auto after = nb::arg().none();
  module.def("load_to_new_memory", load_to_new_memory, given, given, after, keeps_loader);
  module.def("load_to_buffer", load_to_buffer, given, given, given, given, after, keeps_loader);
  module.def("load_to_mappings", load_to_mappings, keeps_loader);
  module.def("load_to_host_addresses", load_to_host_addresses, keeps_loader);
  module.def("load_to_cuda_addresses", load_to_cuda_addresses, given, given, given, given, given, after,
             keeps_loader);
  module.def("copy_while_cached", copy_while_cached);
  module.def("gather", gather);
  module.def("lay_out", lay_out);
  module.def("writable_size", [](nb::handle buffer) { return WritableView(buffer).size(); });
}

}  // namespace weightlift::python
