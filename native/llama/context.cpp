#include "llama/context.h"

#include <algorithm>
#include <numeric>
#include <utility>

namespace pagewise::llama {
namespace {

// Lists a graph's nodes, and marks each to be skipped. llama.cpp may use the graph again, so the destructor
// removes the marks.
struct Collector final : Observer {
  ~Collector() override {
    for (Node* node : nodes) node->flags |= GGML_TENSOR_FLAG_COMPUTE;
  }

  bool visit(Node& node) override {
    if ((node.flags & GGML_TENSOR_FLAG_COMPUTE) == 0) return false;
    nodes.push_back(&node);
    skip(node);
    return false;
  }

  std::vector<Node*> nodes;
};

}  // namespace

Context::Context(llama_model* model, ggml_threadpool* pool, Limits limits)
    : model_(*model),
      limits_(limits),
      vocabSize_(api().llama_vocab_n_tokens(api().llama_model_get_vocab(model))),
      context_(nullptr, api().llama_free) {
  llama_context_params params = api().llama_context_default_params();
  params.n_ctx = params.n_batch = params.n_ubatch = limits.tokens;
  params.n_seq_max = limits.sequences;
  params.n_outputs_max = limits.sequences + kMostDrafts;
  // With a cache for each sequence, llama.cpp would split rows of unequal length into several graphs.
  params.kv_unified = limits.sequences > 1;
  params.n_threads = params.n_threads_batch = limits.threads;
  params.flash_attn_type = LLAMA_FLASH_ATTN_TYPE_ENABLED;
  params.offload_kqv = params.op_offload = false;
  params.cb_eval = onNode;
  params.abort_callback = [](void* self) { return static_cast<Context*>(self)->failure_ != nullptr; };
  params.cb_eval_user_data = params.abort_callback_data = this;
  context_.reset(api().llama_init_from_model(model, params));
  if (context_ == nullptr) refuse("llama.cpp made no context for it: ", takeErrors());
  if (api().llama_get_memory(context_.get()) == nullptr)
    refuse("it keeps nothing from token to token, so it is no text generator");
  // Without a pool, llama.cpp would start new threads for every pass.
  useThreads(pool, limits.threads);
}

void Context::useThreads(ggml_threadpool* pool, int threads) {
  api().llama_attach_threadpool(context_.get(), pool, pool);
  api().llama_set_n_threads(context_.get(), threads, threads);
}

// No exception may cross ggml's frames.
bool Context::onNode(Node* node, bool isAsking, void* self) {
  Context& context = *static_cast<Context*>(self);
  if (context.failure_) return false;
  bool answer = true;
  context.failure_ = failureOf([&] {
    if (isAsking) {
      answer = context.observer_->visit(*node);
    } else {
      context.observer_->computed(*node);
    }
  });
  return answer && !context.failure_;
}

void Context::decode(std::span<const Row> rows, Observer& observer, int firstSequence) {
  std::vector<int32_t> sequences(rows.size());
  std::iota(sequences.begin(), sequences.end(), firstSequence);
  std::vector<int32_t> tokens;
  std::vector<int32_t> positions;
  std::vector<int32_t*> sequenceOfToken;
  std::vector<int8_t> wanted;
  lastTokens_.clear();
  for (size_t i = 0; i < rows.size(); ++i) {
    int position = rows[i].start;
    for (const int32_t token : rows[i].tokens) {
      tokens.push_back(token);
      positions.push_back(position++);
      sequenceOfToken.push_back(&sequences[i]);
      wanted.push_back(0);
    }
    std::fill_n(wanted.rbegin(), rows[i].outputs, 1);
    lastTokens_.push_back(static_cast<int32_t>(tokens.size()) - 1);
  }
  // llama.cpp would abort the process if a limit were exceeded.
  if (std::ssize(tokens) > limits_.tokens || firstSequence + std::ssize(rows) > limits_.sequences) {
    fail(ErrorCode::kRange, "a pass must have at most ", limits_.tokens, " tokens in ", limits_.sequences,
         " rows, got ", tokens.size(), " in ", rows.size());
  }
  if (std::ranges::count(wanted, 1) > limits_.sequences + kMostDrafts)
    fail(ErrorCode::kRange, "a pass must have at most ", kMostDrafts, " drafted tokens");
  std::vector<int32_t> ones(tokens.size(), 1);

  observer_ = &observer;
  const int status = api().llama_decode(
      context_.get(), {static_cast<int32_t>(tokens.size()), tokens.data(), nullptr, positions.data(),
                       ones.data(), sequenceOfToken.data(), wanted.data()});
  const std::string errors = takeErrors();
  if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
  if (status != 0) throw std::runtime_error(concat("llama.cpp's pass failed with ", status, ": ", errors));
}

std::vector<Node*> Context::dryRun(std::span<const Row> rows, int firstSequence) {
  Collector collector;
  decode(rows, collector, firstSequence);
  return collector.nodes;
}

std::span<const float> Context::logits(size_t row, int back) const {
  const float* values = api().llama_get_logits_ith(context_.get(), lastTokens_[row] - back);
  if (values == nullptr) refuse("it gives no logits: ", takeErrors());
  return {values, static_cast<size_t>(vocabSize_)};
}

void Context::clear() { api().llama_memory_clear(api().llama_get_memory(context_.get()), false); }

void Context::merge(int from, int to) {
  api().llama_memory_seq_cp(api().llama_get_memory(context_.get()), from, to, -1, -1);
}

}  // namespace pagewise::llama
