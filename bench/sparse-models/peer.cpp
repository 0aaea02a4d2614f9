// Times llama.cpp on a long context, which would take it hours to compute. Passes that compute nothing enter
// the context's tokens in its cache, which then gets random values. The timed passes are llama.cpp's own.
// Usage: peer MODEL THREADS DEPTH PROMPT REPLY FOLDER LIBRARY...
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <random>
#include <set>
#include <utility>

#include "llama/nodes.h"

namespace {

using namespace pagewise::llama;  // NOLINT(google-build-using-namespace)

struct Filler {
  static bool onNode(Node* node, bool /*isAsking*/, void* self) {
    Filler& filler = *static_cast<Filler*>(self);
    if (!filler.isOn || !computes(*node)) return false;
    if (node->op == GGML_OP_SET_ROWS && isInMemory(*node)) filler.caches.insert(node->view_src);
    filler.skipped.push_back(node);
    skip(*node);
    return false;
  }

  bool isOn = true;
  std::vector<Node*> skipped;
  std::set<Node*> caches;
};

double scratchMebibytes = 0;

void readLog(ggml_log_level level, const char* text, void* /*data*/) {
  if (level == GGML_LOG_LEVEL_ERROR) std::fputs(text, stderr);
  if (const char* size = std::strstr(text, "compute buffer size ="))
    scratchMebibytes = std::strtod(std::strchr(size, '=') + 1, nullptr);
}

void run(const std::vector<std::string>& args) {
  const int threads = std::stoi(args.at(2));
  const int depth = std::stoi(args.at(3));
  const int prompt = std::stoi(args.at(4));
  const int reply = std::stoi(args.at(5));
  loadLibraries(args.at(6), {args.begin() + 7, args.end()});
  api().llama_log_set(readLog, nullptr);
  llama_model* model = api().llama_model_load_from_file(args[1].c_str(), api().llama_model_default_params());
  if (model == nullptr) throw std::runtime_error("the model did not load");

  Filler filler;
  llama_context_params params = api().llama_context_default_params();
  params.n_ctx = depth + prompt + reply;
  params.n_threads = params.n_threads_batch = threads;
  params.cb_eval = Filler::onNode;
  params.cb_eval_user_data = &filler;
  llama_context* context = api().llama_init_from_model(model, params);
  if (context == nullptr) throw std::runtime_error("there is no context");
  ggml_threadpool_params poolParams = api().ggml_threadpool_params_default(threads);
  ggml_threadpool* pool = api().ggml_threadpool_new(&poolParams);
  api().llama_attach_threadpool(context, pool, pool);

  std::mt19937 random(1);  // NOLINT(cert-msc32-c,cert-msc51-cpp): every run has the same values
  const int vocabSize = api().llama_vocab_n_tokens(api().llama_model_get_vocab(model));
  const auto secondsFor = [&](int count) {
    std::vector<int32_t> tokens(count);
    for (int32_t& token : tokens) token = static_cast<int32_t>(random() % vocabSize);
    const auto start = std::chrono::steady_clock::now();
    if (api().llama_decode(context, {count, tokens.data(), nullptr, nullptr, nullptr, nullptr, nullptr}) != 0)
      throw std::runtime_error("a pass failed");
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  };

  // Without a prompt, only the size of the buffer is wanted.
  if (prompt == 0) return void(std::printf("{\"scratchMebibytes\": %f}\n", scratchMebibytes));
  for (int left = depth; left > 0; left -= static_cast<int>(params.n_ubatch)) {
    secondsFor(std::min(left, static_cast<int>(params.n_ubatch)));
    for (Node* node : std::exchange(filler.skipped, {})) node->flags |= GGML_TENSOR_FLAG_COMPUTE;
  }
  filler.isOn = false;
  // f16 values of either sign, from 0.5 to 2.
  for (Node* cache : filler.caches)
    std::generate_n(rowOf<uint16_t>(*cache, 0), elementsOf(*cache),
                    [&] { return (random() & 0x87ff) | 0x3800; });

  const double prefill = prompt / secondsFor(prompt);
  std::vector<double> seconds(reply);
  for (double& one : seconds) one = secondsFor(1);
  std::ranges::sort(seconds);
  std::printf("{\"prefill\": %f, \"decode\": %f, \"scratchMebibytes\": %f}\n", prefill,
              1 / seconds.at(reply / 2), scratchMebibytes);
}

}  // namespace

int main(int argc, char** argv) {
  try {
    run({argv, argv + argc});
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
