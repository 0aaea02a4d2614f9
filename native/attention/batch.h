// What the attention code knows about a step: whose tokens it has, and where their pages are.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>

#include "cpu/executor.h"
#include "cpu/kv_type.h"

namespace pagewise {

using PageId = uint32_t;
constexpr PageId kNoPage = UINT32_MAX;

// Far below INT_MAX, so that sums of positions cannot overflow.
constexpr int kMaxTokens = 1 << 28;

constexpr int pagesFor(int tokens) { return (tokens + kPageTokens - 1) / kPageTokens; }

struct Span {
  int begin;
  int end;

  int size() const { return end - begin; }
  bool splitBy(int position) const { return begin < position && position < end; }
};

// One layer's part of every page in a pool.
struct LayerPages {
  std::byte* base;
  size_t stride;

  std::byte* at(PageId page) const { return base + page * stride; }
};

// Consecutive tokens of one sequence. The sequence ends with them.
struct Run {
  const PageId* pages;  // by position / kPageTokens
  int start;
  int count;
  std::span<const Span> media = {};  // in order

  int end() const { return start + count; }
};

struct Workers {
  cpu::Executor* executor;
  int threads;

  // Work of fewer bytes than this takes less time than handing it to another thread.
  static constexpr size_t kBytesPerTask = size_t{128} << 10;

  // The threads that are worth calling for this many bytes.
  int threadsFor(size_t bytes) const {
    return static_cast<int>(std::clamp<size_t>(bytes / kBytesPerTask, 1, threads));
  }

  // How many tasks to cut this many bytes into. Tasks may be small here, since they share a parallel region
  // with a layer's tiles, for which the threads are woken anyway.
  size_t tasksFor(size_t bytes) const {
    const size_t small =
        threads == 1 ? 1 : std::min<size_t>(bytes / (kBytesPerTask / 8), size_t{2} * threads);
    return std::max({size_t{1}, small, bytes / kBytesPerTask});
  }

  template <class Task>
  void forEach(size_t count, const Task& task) const {
    executor->forEach(count, threads, task);
  }
};

}  // namespace pagewise
