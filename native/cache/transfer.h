#pragma once

#include "cache/cache.h"

namespace pagewise {

// Copies one sequence's exact tokens between the cache and a store, in a form that no page layout affects.
// It holds no page, so it can never make a step fail. A call returns false if what it needs has been evicted,
// or does not fit.
//
// A group's data is counted in units: a token of all its layers, packed as in kv_rows.h, or a byte of their
// states. A checkpoint's units are its window's tokens, or its state.
class Transfer {
 public:
  using Buffers = std::vector<std::span<const std::byte>>;  // whole units, one buffer after another

  static size_t unitBytes(const Model& model, int group);
  // These two state ResumeRule for a store, which has no prefix tree. The first gives the earliest token of a
  // group that is needed to resume at `length`.
  static int firstNeeded(const Model& model, int group, int length);
  // The latest length up to `available` at which `open` could resume, if it had every group's data.
  static int resumeLimit(Prompt prompt, int available);

  Transfer(std::shared_ptr<Cache> cache, Scope scope, std::vector<Key> keys);
  Transfer(const Transfer&) = delete;
  Transfer& operator=(const Transfer&) = delete;
  ~Transfer() { close(); }

  bool holds(int group, Span tokens) const;
  std::vector<const Checkpoint*> checkpoints() const;
  // The checkpoint at this position is evicted last, until `close`. `isHeld` if a sequence has its pages.
  void awaitSave(int position, bool isHeld);
  bool exportTokens(int group, int begin, std::span<std::byte> out) const;
  bool exportCheckpoint(int position, int group, size_t firstUnit, std::span<std::byte> out) const;

  // `tokens` start at a page boundary. `buffers` is by group of tokens, and empty where there is nothing to
  // add. From here on the path is evicted only as a last resort, until `close`.
  bool importTokens(Span tokens, const std::vector<Buffers>& buffers);
  // `buffers` is by group, and empty where the tree has the tokens.
  bool importCheckpoint(int position, const std::vector<Buffers>& buffers, bool mayEvict);

  void close();

 private:
  void check(int group, Span tokens) const;
  PageKey pageKeyOf(int page, int length) const;
  Match follow(int length) const;
  bool holds(const Match& match, int group, Span tokens) const;
  Checkpoint* checkpointAt(int position) const;
  // The bytes of the path's full-layer pages before this one, not counting those that are live.
  std::optional<size_t> bytesBefore(const Match& match, int page) const;
  void anchorAt(int length);
  void deriveKeys(const Match& match, const std::vector<PageId>& made, Span tokens) const;
  void fillWindow(PageTable& table, int group, Span tokens, const Buffers& buffers) const;

  std::shared_ptr<Cache> cache_;
  Scope scope_;
  std::vector<Key> keys_;
  std::optional<std::list<PrefixTree::Anchor>::iterator> anchor_;
  std::optional<Save> save_;
  int savedPosition_ = 0;
};

}  // namespace pagewise
