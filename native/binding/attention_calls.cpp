// Layers, and attention with no cache.
#include "attention/one_shot.h"
#include "backends/choose.h"
#include "binding/addon.h"
#include "cache/strand.h"
#include "cpu/cpu_limit.h"
#include "cpu/thread_pool.h"

namespace pagewise::binding {
namespace {

OneShot toOneShot(Call call, bool copyQueries) {
  const auto options = call[0].As<Napi::Object>();
  cpu::ThreadPool& pool = cpu::ThreadPool::shared();
  const int threads = toInt(options["threads"]);
  Layer layer = chooseLayer(toLayer(options.Get("layer").As<Napi::Object>()).attention,
                            cpu::findIsa(toText(options["isa"])));
  const bool causal = toBool(options["causal"]);
  return {std::move(layer),   causal,      toQueryInput(call, 4),
          toKvInput(call, 1), copyQueries, {&pool, threads > 0 ? threads : cpu::defaultThreads()}};
}

void attentionSync(Call call) { toOneShot(call, false).run(nullptr); }

Napi::Promise attention(Call call) {
  struct Task {
    OneShot work;
    std::atomic<bool> cancelled = false;
    Strand strand = {};

    ~Task() { strand.drain(); }
  };
  const std::shared_ptr<Task> task(new Task{toOneShot(call, true)});
  const auto start = [task = task.get()](Jobs::Done done) {
    task->strand.post(
        cpu::ThreadPool::shared(),
        [task, done = std::move(done)] { done(failureOf([&] { task->work.run(&task->cancelled); })); },
        task->work.work());
  };
  const auto stop = [task] {
    task->cancelled = true;
    task->strand.drain();
  };
  return Addon::of(call.Env()).jobs.run(call, {start, stop, [](std::exception_ptr& /*failure*/) {}});
}

double estimateBytes(Call call) {
  std::vector<LayerRequest> layers = toList(call[0], toLayer);
  // Pages are as large on either device.
  for (LayerRequest& layer : layers) layer.attention.device = Device::kCpu;
  const Model model(std::move(layers), cpu::defaultIsa());
  return model.bytesFor(std::clamp(toInt(call[1]), 0, kMaxTokens), std::clamp(toInt(call[2]), 1, kMaxTokens));
}

}  // namespace

LayerRequest toLayer(const Napi::Object& layer) {
  if (layer.Has("stateBytes")) return {.attention = {}, .stateBytes = toSize(layer["stateBytes"])};
  const std::string device = toText(layer["device"]);
  LayerSpec spec{
      .kv = {.kvHeads = toInt(layer["kvHeads"]),
             .keyDim = toInt(layer["keyDim"]),
             .valueDim = toInt(layer["valueDim"]),
             .valueInKey = toBool(layer["valueInKey"]),
             .keyType = toKvType(layer["keyType"]),
             .valueType = toKvType(layer["valueType"]),
             .hadamard = toBool(layer["hadamard"])},
      .queryHeads = toInt(layer["queryHeads"]),
      .scale = toDouble(layer["scale"]),
      .window = toInt(layer["window"]),
      .attentionChunk = toInt(layer["attentionChunk"]),
      .softcap = toDouble(layer["softcap"]),
      .sinks = toVector<float>(layer["sinks"]),
      .bidirectionalMedia = toBool(layer["bidirectionalMedia"]),
      .rope = {},
      .device = device == "cuda"   ? Device::kCuda
                : device == "auto" ? Device::kAuto
                                   : Device::kCpu,
  };
  if (const auto rope = layer.Get("rope").As<Napi::Object>(); !rope.IsUndefined()) {
    spec.rope = {toVector<double>(rope["invFreq"]), toBool(rope["interleaved"]), toInt(rope["offset"])};
  }
  spec.sparse = toBool(layer["sparse"]);
  if (const auto indexer = layer.Get("indexer").As<Napi::Object>(); !indexer.IsUndefined()) {
    spec.indexer = {
        .kind = toText(indexer["kind"]) == "qsa" ? Indexer::Kind::kQsa : Indexer::Kind::kDsa,
        .heads = toInt(indexer["heads"]),
        .dim = toInt(indexer["dim"]),
        .kept = toInt(indexer["kept"]),
        .blockSize = toInt(indexer["blockSize"]),
        .normGain = toVector<float>(indexer["normGain"]),
        .normEpsilon = toDouble(indexer["normEpsilon"]),
        .invFreq = toVector<double>(indexer["invFreq"]),
    };
  }
  return {std::move(spec), toInt(layer["sharesKvWith"])};
}

void defineAttention(Napi::Object exports) {
  define<attentionSync>(exports, "attentionSync");
  define<attention>(exports, "attention");
  define<estimateBytes>(exports, "estimateBytes");
}

}  // namespace pagewise::binding
