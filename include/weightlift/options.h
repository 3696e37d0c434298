#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include <weightlift/fence.h>

namespace weightlift {

class Observer;
class Tracer;

/// How reads reach the kernel. Auto falls back and reports why; a named choice that can't be had is an error.
enum class Queue {
  Auto,   ///< io_uring; or the pool on FUSE, and where io_uring is missing or refused, at set-up or later.
  Uring,  ///< io_uring alone.
  Pool,   ///< Threads that call pread. No io_uring call is ever made.
};

/// An engine's settings. Zero leaves a number to the library, which learns it for each device as it reads. A
/// number that is given stays as it is.
struct Options {
  Queue queue = Queue::Auto;
  /// The most that one read moves: a multiple of 4096, up to 256 MiB.
  size_t chunk_bytes = 0;
  /// The most reads in flight, over all loads from one filesystem or block device: up to 4096. The default is
  /// deeper for small reads than for large.
  uint32_t depth = 0;
  /// The most threads for each kind of work: one device's preads, copies, sinks' calls and dma-buf syncs.
  /// Up to 1024. They start on demand, and end when they have been idle for about a second.
  uint32_t threads = 0;
  /// The memory for bytes that can't be read straight into their destination: at least two chunks. An idle
  /// engine gives it back. If a device stalls while it holds some, the other devices get this much again.
  /// The default is 32 MiB. A device that needs more adds its own, up to 256 MiB in all, where memory allows.
  size_t staging_bytes = 0;
};

/// Whether reads pass through the page cache. As with Queue, only Auto falls back.
enum class Cache {
  Auto,      ///< Ranges that are cached already are copied. The rest is read directly, unless that is slower.
  Direct,    ///< Every whole block is read with O_DIRECT.
  Buffered,  ///< Nothing is.
  /// Every byte is copied from the page cache, and stays there for the next load. Unlike Buffered, it fills
  /// the cache at the drive's speed. That takes threads, so on Queue::Uring the two are the same.
  Keep,
};

/// A load's reads are started before those of any lower priority from the same device. Loads of one priority
/// take turns. A read that has started can't be overtaken, so Low loads keep few of them in flight. A small
/// blocking load that isn't Low may be read at once, on the caller's thread.
enum class Priority { Low = -1, Normal = 0, High = 1 };

/// The order in which a batch's reads are started. They may complete in another.
enum class Order {
  File,   ///< By offset, file after file, which merges the most. Streams may start at several offsets.
  Given,  ///< As listed, so that the first can be used while the rest load.
};

struct LoadOptions {
  Cache cache = Cache::Auto;
  Priority priority = Priority::Normal;
  Order order = Order::File;
  /// Needs Order::File.
  Observer* observer = nullptr;
  /// The load writes nothing, and begins no sink, until all of these are Signaled: so a device may still be
  /// using the destinations. Meanwhile it holds up no other load, and can be cancelled. As soon as one is
  /// Error or Unknown, the load fails with ErrorCode::FenceFailed.
  std::vector<Fence> wait_for{};
  /// Is told where the time goes: see tracer.h.
  Tracer* tracer = nullptr;
};

}  // namespace weightlift
