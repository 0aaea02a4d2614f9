// A llama.cpp context whose graphs can be seen, and changed, before they run.
#pragma once

#include <exception>
#include <memory>
#include <span>
#include <vector>

#include "cpu/borrowed_threads.h"
#include "llama/nodes.h"

namespace pagewise::llama {

template <class Object>
using Owned = std::unique_ptr<Object, void (*)(Object*)>;

// Consecutive tokens of one sequence.
struct Row {
  std::span<const int32_t> tokens;
  int start = 0;
  int outputs = 0;  // how many of its last tokens want logits
};

// A pass may have this many outputs beyond one for each row. Each takes memory for a whole vocabulary.
constexpr int kMostDrafts = 23;

class Observer {
 public:
  virtual ~Observer() = default;
  // Called in order for each node, before it runs. If it returns true, the graph pauses after that node and
  // `computed` is called.
  virtual bool visit(Node& node) = 0;
  virtual void computed(Node& /*node*/) {}
};

class Context {
 public:
  struct Limits {
    int tokens;  // in one pass, and in llama.cpp's own cache
    int sequences;
    int threads;
  };

  Context(llama_model* model, ggml_threadpool* pool, Limits limits);
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;

  const llama_model& model() const { return model_; }
  const Limits& limits() const { return limits_; }
  int vocabSize() const { return vocabSize_; }

  // The pool has so many threads, and outlives the context.
  void useThreads(ggml_threadpool* pool, int threads);

  // Row i continues llama.cpp's sequence firstSequence + i. Throws what the observer throws.
  void decode(std::span<const Row> rows, Observer& observer, int firstSequence = 0);
  // Builds the graph and fills its inputs, but computes nothing. The nodes last until the next pass.
  std::vector<Node*> dryRun(std::span<const Row> rows, int firstSequence = 0);
  // The logits of a row of the last pass, `back` tokens before its end. The row must have asked for them.
  std::span<const float> logits(size_t row, int back = 0) const;

  // For a replaced node, which all of ggml's threads enter. The first, which is the one in `decode`, runs
  // `body`, and the others help with what it gives to `executor`. If it throws, the pass ends after this
  // node, and `decode` throws.
  template <class Body>
  void share(int thread, int threads, const Body& body) {
    try {
      threads_.enter(thread, threads, body);
    } catch (...) {
      if (!failure_) failure_ = std::current_exception();
    }
  }
  cpu::Executor& executor() { return threads_; }

  // Empties llama.cpp's cache, after which a sequence may start at any position.
  void clear();
  // Adds the cached tokens of one sequence to another.
  void merge(int from, int to);

 private:
  static bool onNode(Node* node, bool isAsking, void* self);

  const llama_model& model_;
  cpu::BorrowedThreads threads_;
  Limits limits_;
  int vocabSize_;
  Owned<llama_context> context_;
  Observer* observer_ = nullptr;
  std::exception_ptr failure_;
  std::vector<int32_t> lastTokens_;  // each row's, as an index into the batch
};

}  // namespace pagewise::llama
