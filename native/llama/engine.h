// A GGUF model, whose graph llama.cpp runs while pagewise does the attention and the cache.
#pragma once

#include <map>
#include <string>

#include "llama/runner.h"

namespace pagewise::llama {

// An engine belongs to one thread. Call loadLibraries first.
class Engine {
 public:
  struct Machine {
    std::string isa;  // of the products, or empty for the default
    size_t packableBytes;
  };

  // The limits may be lowered. Throws UNSUPPORTED, with the layer and the reason, unless the model runs
  // exactly.
  Engine(const std::string& path, Context::Limits limits, const Machine& machine);

  std::shared_ptr<const llama_model> model() const { return model_; }
  const std::vector<LayerRequest>& layers() const { return packed_->layout.layers; }
  const Context::Limits& limits() const { return packed_->context.limits(); }
  int vocabSize() const { return packed_->context.vocabSize(); }
  int contextLength() const;
  // Empty if sequences may share a pass.
  const std::string& unpackedBecause() const { return unpackedBecause_; }
  // Empty if the logits' bits depend only on the tokens.
  const std::string& inexactBecause() const { return inexactBecause_; }
  // Whether a row that runs alone skips some layers for the tokens that want no logits.
  bool skipsLayersAlone() const { return alone_ != nullptr; }

  // For the passes from now on, up to limits().threads.
  void setThreads(int threads);

  // Runs the step's rows as one graph, and leaves the step to be committed. With recurrent state, they must
  // have one length. Fills the start of `logits` for the tokens that want them, and returns the rest.
  std::span<float> run(Step& step, std::span<const Row> rows, std::span<float> logits);

 private:
  void makeRunners(Context::Limits limits);
  void check(bool sketches);
  ggml_threadpool* poolOf(int threads);

  std::string inexactBecause_;
  std::shared_ptr<llama_model> model_;
  std::unique_ptr<PackedWeights> weights_;  // null where llama.cpp keeps the products
  std::optional<Ngrams> ngrams_;
  // By size, since a pool's threads all spin, also those that a pass does not use. ggml pauses a pool that a
  // context has left, and may do so late, so none is freed before the contexts.
  std::map<int, Owned<ggml_threadpool>> pools_;
  std::unique_ptr<Runner> packed_;
  // llama.cpp skips layers only in a context of one sequence. This is null for a model where it skips none.
  std::unique_ptr<Runner> alone_;
  std::string unpackedBecause_;
};

}  // namespace pagewise::llama
