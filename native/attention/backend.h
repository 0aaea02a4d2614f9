// All that attention and the cache ask of a device. cpu/backend/ and cuda/backend/ implement it, and
// backends/choose.h picks one for each layer.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "attention/call.h"
#include "attention/queries.h"

namespace pagewise {

// Address space on a device. It never moves, and takes memory only for the ranges that are in use.
class PageMemory {
 public:
  PageMemory() = default;
  PageMemory(const PageMemory&) = delete;
  PageMemory& operator=(const PageMemory&) = delete;
  virtual ~PageMemory() = default;

  virtual std::byte* data() const = 0;

  // To be called before a range is used. Throws OUT_OF_MEMORY, and then changes nothing.
  virtual void hold(size_t offset, size_t bytes) = 0;
  // Undoes one `hold`.
  virtual void release(size_t offset, size_t bytes) noexcept = 0;
  // Gives back what memory is still under a range in which nothing is held.
  virtual void discard(size_t offset, size_t bytes) noexcept = 0;
};

// A back end has no state, and any thread may call it.
class Backend {
 public:
  // As users give it in `device`.
  virtual const char* name() const = 0;

  // Support and layout. The spec has passed checkSpec.

  // Why it cannot run the layer, or empty if it can.
  virtual std::string refusal(const LayerSpec& spec) const = 0;
  // `readDensely` says whether any dense layer reads the layer's pages, be it this one or one that shares
  // them.
  virtual Kernel kernelFor(const LayerSpec& spec, const cpu::Isa& isa, bool readDensely) const = 0;
  // The best distance between pages of tokens that have this size.
  virtual size_t pageStride(size_t bytes) const = 0;

  // Memory and page copies. Each has finished when it returns.

  // For a pool of pages.
  virtual std::shared_ptr<PageMemory> reserve(size_t bytes) const = 0;
  // For the pages of a single call.
  virtual std::shared_ptr<std::byte> allocate(size_t bytes) const = 0;
  virtual void copy(std::byte* to, const std::byte* from, size_t bytes) const = 0;
  // The device's bytes where the CPU can use them: in place if it can, and otherwise copied into `buffer`.
  virtual std::byte* toHost(std::span<std::byte> data, std::vector<std::byte>& buffer) const = 0;
  // `from` may be what toHost gave for `to`.
  virtual void fromHost(std::byte* to, std::span<const std::byte> from) const = 0;

  // Writing and attending, as in call.h. The runs have tokens, q and out are shaped, and a dense layer's call
  // has its plan.

  virtual Plan plan(const Layer& layer, std::span<const Run> runs, bool causal, int threads) const = 0;
  virtual void write(const WriteCall& call, const Workers& workers) const = 0;
  virtual void attend(const AttendCall& call, const Workers& workers) const = 0;
  // Checks the queries' values, writes and attends, where either call may have no tokens. A back end may
  // overlap the three, but writes no output unless the first two succeed.
  virtual void writeAndAttend(const Queries& queries, const WriteCall& write, const AttendCall& call,
                              const Workers& workers) const;
  // About how many multiply-adds the CPU does for the call, as ThreadPool::submit wants it.
  virtual double cpuWork(const AttendCall& call) const = 0;

 protected:
  ~Backend() = default;
};

// The layer as this back end computes it. The spec has passed checkSpec, and the back end does not refuse it.
Layer layerOn(const Backend& backend, LayerSpec spec, const cpu::Isa& isa, bool readDensely,
              std::string fallback = "");

}  // namespace pagewise
