// Loads in flight. Every wait has a time-out, so that Python can look for Ctrl-C between them. Each load is
// used by one thread at a time, and keeps its engine alive.

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <chrono>
#include <memory>
#include <optional>
#include <tuple>

#include <weightlift/checkpoint.h>
#include <weightlift/cuda.h>

#include "interpreter.h"

namespace weightlift::python {
namespace {

using std::chrono::milliseconds;
using Wanted = std::vector<std::pair<nb::str, std::vector<std::tuple<size_t, uint64_t, uint64_t>>>>;

std::vector<TensorRequest> requests_for(const Wanted& wanted) {
  std::vector<TensorRequest> requests;
  requests.reserve(wanted.size());
  for (const auto& [name, slices] : wanted) {
    requests.push_back({from_str(name)});
    for (const auto& [dimension, begin, end] : slices)
      requests.back().slices.emplace_back(dimension, begin, end);
  }
  return requests;
}

// While it lives, the buffer can be neither freed nor resized.
class WritableView {
 public:
  explicit WritableView(nb::handle buffer) {
    if (PyObject_GetBuffer(buffer.ptr(), &view_, PyBUF_WRITABLE | PyBUF_C_CONTIGUOUS) != 0)
      throw nb::python_error();
    if (nb::isinstance<Buffer>(buffer)) whole_.emplace(*nb::inst_ptr<Buffer>(buffer));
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

// Holds a Load or a TensorLoad, and the memory that it writes to, which must be destroyed after it.
template <typename Handle>
struct Batch {
  std::unique_ptr<WritableView> view{};
  std::unique_ptr<Sink> sink{};
  std::optional<Handle> load{};

  Handle& open() {
    if (!load) throw nb::value_error("the load is closed");
    return *load;
  }

  // The report's fallbacks once it has succeeded, or None.
  nb::object wait(int timeout) {
    const Handle& handle = open();
    if (without_gil([&] { return handle.fence().wait(milliseconds(timeout)); }) == FenceState::Active)
      return nb::none();
    return to_list(take(without_gil([&] { return handle.wait(); })).fallbacks);
  }

  uint64_t bytes_done() { return open().progress().bytes_done; }

  void close() {
    without_gil([this] {
      load.reset();
      sink.reset();
    });
    view.reset();
  }
};

template <typename Handle>
auto add_batch(nb::module_& module, const char* name) {
  return nb::class_<Batch<Handle>>(module, name)
      .def("wait", &Batch<Handle>::wait)
      .def("bytes_done", &Batch<Handle>::bytes_done)
      .def("close", &Batch<Handle>::close);
}

Batch<Load> read_ranges(Engine& engine,
                        const std::vector<std::tuple<File*, uint64_t, uint64_t, uint64_t>>& ranges,
                        nb::handle buffer) {
  Batch<Load> batch{.view = std::make_unique<WritableView>(buffer)};
  std::vector<Read> reads;
  reads.reserve(ranges.size());
  for (const auto& [file, offset, length, at] : ranges)
    reads.push_back({*file, offset, length, batch.view->at(at)});
  batch.load = take(without_gil([&] { return engine.submit(reads); }));
  return batch;
}

Batch<TensorLoad> load_to_host(Engine& engine, const Checkpoint& checkpoint, const Wanted& wanted) {
  const std::vector<TensorRequest> requests = requests_for(wanted);
  return {.load = take(without_gil([&] { return checkpoint.submit(engine, requests); }))};
}

#ifdef WEIGHTLIFT_HAS_CUDA
// NOLINTBEGIN(performance-no-int-to-ptr): PyTorch gives addresses and streams as integers.
Batch<TensorLoad> load_to_cuda(Engine& engine, const Checkpoint& checkpoint, const Wanted& wanted,
                               const std::vector<std::pair<uintptr_t, size_t>>& places, uintptr_t stream) {
  std::vector<TensorRequest> requests = requests_for(wanted);
  std::vector<CudaRange> ranges;
  ranges.reserve(places.size());
  for (const auto& [address, size] : places) ranges.push_back({reinterpret_cast<void*>(address), size});
  Batch<TensorLoad> batch{.sink = take(without_gil([&] {
                            return make_cuda_sink(ranges, reinterpret_cast<CUstream_st*>(stream));
                          }))};
  uint64_t offset = 0;
  for (size_t i = 0; i < requests.size(); offset += places.at(i++).second)
    requests[i].destination.emplace(*batch.sink, offset);
  batch.load = take(without_gil([&] { return checkpoint.submit(engine, requests); }));
  return batch;
}
// NOLINTEND(performance-no-int-to-ptr)
#endif

// In the order of the requests, once the load has succeeded.
std::vector<Buffer> take_memories(Batch<TensorLoad>& batch) {
  std::vector<Buffer> memories(batch.open().progress().reads_total);
  for (size_t left = memories.size(); left > 0; --left) {
    Tensor tensor = take(batch.load->next(milliseconds(0))).tensor;
    memories[tensor.request] = std::move(tensor.buffer);
  }
  return memories;
}

struct Stream {
  std::optional<TensorStream> stream;

  TensorStream& open() {
    if (!stream) throw nb::value_error("the stream is closed");
    return *stream;
  }

  // Empty at the time-out. The caller knows how many there are.
  std::optional<Buffer> next(int timeout) {
    TensorStream& source = open();
    NextTensor found = take(without_gil([&] { return source.next(milliseconds(timeout)); }));
    if (found.kind == Next::Kind::End) throw nb::value_error("the stream has ended");
    if (found.kind == Next::Kind::Timeout) return std::nullopt;
    return std::move(found.tensor.buffer);
  }
};

Stream start_stream(Engine& engine, const Checkpoint& checkpoint, const Wanted& wanted,
                    uint64_t budget_bytes) {
  const std::vector<TensorRequest> requests = requests_for(wanted);
  return {take(without_gil([&] { return checkpoint.stream(engine, requests, budget_bytes); }))};
}

}  // namespace

void add_loads(nb::module_& module) {
  module.def("writable_size", [](nb::handle buffer) { return WritableView(buffer).size(); });
  add_batch<Load>(module, "Load");
  add_batch<TensorLoad>(module, "TensorLoad").def("take_memories", take_memories);
  nb::class_<Stream>(module, "Stream")
      .def("next", &Stream::next)
      .def("fallbacks", [](Stream& stream) { return to_list(take(stream.open().report()).fallbacks); })
      .def("close", [](Stream& stream) { without_gil([&] { stream.stream.reset(); }); });

  const nb::keep_alive<0, 1> keeps_engine;
  nb::class_<Engine> engine(module, "Engine", nb::is_weak_referenceable());
  engine
      .def("__init__",
           [](Engine* self) { new (self) Engine(take(without_gil([] { return Engine::create(); }))); })
      .def("read", read_ranges, keeps_engine)
      .def("load_to_host", load_to_host, keeps_engine)
      .def("stream", start_stream, keeps_engine);
#ifdef WEIGHTLIFT_HAS_CUDA
  engine.def("load_to_cuda", load_to_cuda, keeps_engine);
#endif
}

}  // namespace weightlift::python
