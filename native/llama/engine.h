// A GGUF model, whose graph llama.cpp runs while pagewise does the attention and the cache.
#pragma once

#include <string>

#include "llama/runner.h"

namespace pagewise::llama {

// An engine belongs to one thread. Call loadLibraries first.
class Engine {
 public:
  // The limits may be lowered. Throws UNSUPPORTED, with the layer and the reason, unless the model runs
  // exactly.
  Engine(const std::string& path, Context::Limits limits);

  const llama_model* model() const { return model_.get(); }
  const std::vector<LayerRequest>& layers() const { return packed_->layout.layers; }
  const Context::Limits& limits() const { return packed_->context.limits(); }
  int vocabSize() const { return packed_->context.vocabSize(); }
  int contextLength() const;
  // Empty if sequences may share a pass.
  const std::string& unpackedBecause() const { return unpackedBecause_; }
  // Whether a row that runs alone skips some layers for the tokens that want no logits.
  bool skipsLayersAlone() const { return alone_ != nullptr; }

  // Runs the step's rows as one graph, and leaves the step to be committed. With recurrent state, they must
  // have one length. Fills the start of `logits` for the rows that want them, and returns the rest.
  std::span<float> run(Step& step, std::span<const Row> rows, std::span<float> logits);

 private:
  Owned<llama_model> model_;
  Owned<ggml_threadpool> pool_;
  std::unique_ptr<Runner> packed_;
  // llama.cpp skips layers only in a context of one sequence. This is null for a model where it skips none.
  std::unique_ptr<Runner> alone_;
  std::string unpackedBecause_;
};

}  // namespace pagewise::llama
