#include "llama/engine.h"

#include "cpu/features.h"
#include "llama/check.h"
#include "llama/masks.h"

namespace pagewise::llama {
namespace {

// llama.cpp's buffers and its own cache grow with a pass, and a longer one is no faster.
constexpr int kMostTokens = 2048;
// llama.cpp pads its cache to a multiple of this anyway.
constexpr int kTokensStep = 256;
// llama.cpp allocates a state for each sequence that a pass may have, which can be over 100 MiB.
constexpr int kMostRecurrentSequences = 8;
constexpr int kMostThreads = sizeof(ggml_threadpool_params::cpumask);
// ggml's threads spin for the next pass, 2^17 times for each level. This is a few milliseconds. Its default
// of 50 would keep every core busy for over 100 ms after the last token.
constexpr uint32_t kPollLevel = 2;

// Why llama.cpp keeps the products with weights, or nothing if it does not.
std::string keepsProductsBecause(const std::string& isaName) {
  const cpu::Isa& isa = cpu::findIsa(isaName);
  constexpr const char* kKeeps =
      "llama.cpp multiplies the weights, in an order that depends on the pass, since ";
  if (isa.target.weights[GGML_TYPE_F32].multiply == nullptr)
    return concat(kKeeps, "pagewise has no such kernels for isa '", isa.name, "'");
  if (isaName.empty() && cpu::features().amx)
    return concat(kKeeps, "this CPU has AMX; the option isa: '", isa.name, "' chooses pagewise's kernels");
  return "";
}

Owned<llama_model> loadModel(const std::string& path, bool mayRepack) {
  llama_model_params params = api().llama_model_default_params();
  ggml_backend_device* noGpus = nullptr;
  params.devices = &noGpus;
  params.n_gpu_layers = 0;
  params.use_extra_bufts = mayRepack;
  Owned<llama_model> model(api().llama_model_load_from_file(path.c_str(), params), api().llama_model_free);
  const std::string errors = takeErrors();
  if (model == nullptr && errors.find("failed to read") != std::string::npos)
    refuse("its file is cut short or damaged: ", errors);
  if (model == nullptr) refuse("llama.cpp did not load it: ", errors);
  if (api().llama_model_has_encoder(model.get())) refuse("it has an encoder, whose tokens see ahead");
  if (api().llama_model_is_diffusion(model.get())) refuse("it is a diffusion model, whose tokens see ahead");
  return model;
}

}  // namespace

Engine::Engine(const std::string& path, Context::Limits limits, const Machine& machine)
    : inexactBecause_(keepsProductsBecause(machine.isa)), model_(loadModel(path, !inexactBecause_.empty())) {
  if (inexactBecause_.empty()) {
    weights_ = std::make_unique<PackedWeights>(cpu::findIsa(machine.isa),
                                               api().llama_model_size(model_.get()), machine.packableBytes);
  }
  ngrams_ = Ngrams::read(*model_, path);
  limits.threads = std::clamp(limits.threads, 1, kMostThreads);
  limits.tokens = (std::clamp(limits.tokens, 1, kMostTokens) + kTokensStep - 1) / kTokensStep * kTokensStep;

  // With sketched products the check reads almost none of the weights. It can only accept a model, since such
  // weights may give values that the real ones never would.
  makeRunners(limits);
  if (weights_ == nullptr || failureOf([&] { check(true); }) || !unpackedBecause_.empty()) {
    if (weights_ != nullptr) makeRunners(limits);
    check(false);
  }
  if (inexactBecause_.empty()) inexactBecause_ = packed_->layout.inexactBecause;
  if (inexactBecause_.empty()) inexactBecause_ = packed_->hook.matrices().inexactBecause();
}

void Engine::makeRunners(Context::Limits limits) {
  ggml_threadpool* pool = poolOf(limits.threads);
  const auto makeRunner = [&](Context::Limits own) {
    return std::make_unique<Runner>(model_.get(), pool, own, weights_.get(), ngrams_ ? &*ngrams_ : nullptr);
  };
  // Every model's graph for one sequence is read, even if that runner is then dropped. Some graphs use sparse
  // attention only with one sequence, and must be refused all the same.
  alone_ = makeRunner({limits.tokens, 1, limits.threads});
  const std::vector<LayerRequest> layersAlone = alone_->layout.layers;
  const int most = alone_->layout.states.empty() ? static_cast<int>(api().llama_max_parallel_sequences())
                                                 : kMostRecurrentSequences;
  if (!alone_->layout.skipsTokens) alone_.reset();

  // readMasks needs a context of at least two sequences.
  limits.sequences = std::clamp(limits.sequences, 2, most);
  packed_ = makeRunner(limits);
  const auto isSparse = [](const LayerRequest& layer) { return layer.attention.isSparse(); };
  if (!std::ranges::equal(layers(), layersAlone, {}, isSparse, isSparse))
    refuse("it has other layers for one sequence than for several");
  readMasks(packed_->context, api().llama_model_n_swa(model_.get()), packed_->layout);
}

void Engine::check(bool sketches) {
  const auto checkRunner = [&](Runner& runner) {
    runner.hook.matrices().sketch(sketches);
    std::string unpackedBecause = checkAgainstLlama(runner, layers());
    runner.hook.matrices().sketch(false);
    return unpackedBecause;
  };
  try {
    if (alone_) checkRunner(*alone_);
    unpackedBecause_ = checkRunner(*packed_);
  } catch (const Error& error) {
    // These come from the model, as with a head size that pages cannot hold, and not from the caller's
    // arguments. So they are reported as UNSUPPORTED.
    if (error.code() == ErrorCode::kRange || error.code() == ErrorCode::kIncompleteStep) refuse(error.what());
    throw;
  }
}

ggml_threadpool* Engine::poolOf(int threads) {
  Owned<ggml_threadpool>& pool =
      pools_.try_emplace(threads, nullptr, api().ggml_threadpool_free).first->second;
  if (pool == nullptr) {
    ggml_threadpool_params params = api().ggml_threadpool_params_default(threads);
    params.poll = kPollLevel;
    pool.reset(api().ggml_threadpool_new(&params));
  }
  return pool.get();
}

void Engine::setThreads(int threads) {
  threads = std::clamp(threads, 1, limits().threads);
  packed_->context.useThreads(poolOf(threads), threads);
  if (alone_) alone_->context.useThreads(poolOf(threads), threads);
}

int Engine::contextLength() const {
  return std::min(api().llama_model_n_ctx_train(model_.get()), packed_->layout.longestSequence);
}

std::span<float> Engine::run(Step& step, std::span<const Row> rows, std::span<float> logits) {
  Runner& runner = alone_ && rows.size() == 1 ? *alone_ : *packed_;
  runner.hook.begin(step, rows);
  runner.context.decode(rows, runner.hook);
  for (size_t row = 0; row < rows.size(); ++row) {
    for (int back = rows[row].outputs - 1; back >= 0; --back) {
      const std::span<const float> values = runner.context.logits(row, back);
      if (logits.size() < values.size())
        fail(ErrorCode::kRange, "logits must have room for every token that wants them");
      std::ranges::copy(values, logits.begin());
      logits = logits.subspan(values.size());
    }
  }
  return logits;
}

}  // namespace pagewise::llama
