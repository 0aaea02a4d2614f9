// GGUF models. lib/gguf/native.ts describes these functions.
#include <mutex>

#include "binding/held_cache.h"
#include "llama/engine.h"
#include "llama/vocabulary.h"

namespace pagewise::binding {
namespace {

using EngineHandle = Handle<std::unique_ptr<llama::Engine>>;

llama::Engine& engineOf(Call call) {
  const std::unique_ptr<llama::Engine>& engine = EngineHandle::unwrap(call[0]);
  if (engine == nullptr) fail(ErrorCode::kClosed, "the model is closed");
  return *engine;
}

using VocabularyHandle = Handle<llama::Vocabulary>;

const llama::Vocabulary& vocabularyOf(Call call) { return VocabularyHandle::unwrap(call[0]); }

// A handle belongs to one thread, so another finds a model by its index here.
struct SharedModels {
  std::mutex mutex;
  std::vector<std::weak_ptr<const llama::llama_model>> all;
};

SharedModels& sharedModels() {
  static auto* const models = new SharedModels;
  return *models;
}

Napi::Value shareVocabulary(Call call) {
  const std::shared_ptr<const llama::llama_model> model = engineOf(call).model();
  if (!llama::Vocabulary(model).exists()) return call.Env().Undefined();
  const std::lock_guard lock(sharedModels().mutex);
  sharedModels().all.emplace_back(model);
  return Napi::Number::New(call.Env(), static_cast<double>(sharedModels().all.size() - 1));
}

Napi::Value openVocabulary(Call call) {
  const std::lock_guard lock(sharedModels().mutex);
  auto model = sharedModels().all.at(toInt(call[0])).lock();
  if (model == nullptr) fail(ErrorCode::kClosed, "the model is closed");
  return VocabularyHandle::wrap(call.Env(), llama::Vocabulary(std::move(model)));
}

void loadLlama(Call call) { llama::loadLibraries(toText(call[0]), toList(call[1], toText)); }

Napi::Value openEngine(Call call) {
  const llama::Context::Limits limits{toInt(call[1]), toInt(call[2]), toInt(call[3])};
  const llama::Engine::Machine machine{toText(call[4]), toSize(call[5])};
  return EngineHandle::wrap(call.Env(), std::make_unique<llama::Engine>(toText(call[0]), limits, machine));
}

void closeEngine(Call call) { EngineHandle::unwrap(call[0]).reset(); }

void setThreads(Call call) { engineOf(call).setThreads(toInt(call[1])); }

Napi::Object fromIndexer(Napi::Env env, const Indexer& indexer) {
  const bool isDsa = indexer.kind == Indexer::Kind::kDsa;
  auto result = Napi::Object::New(env);
  result["kind"] = isDsa ? "dsa" : "qsa";
  result["heads"] = indexer.heads;
  result["dim"] = indexer.dim;
  result[isDsa ? "topK" : "topBlocks"] = indexer.kept;
  if (isDsa) return result;
  result["blockSize"] = indexer.blockSize;
  result["normGain"] = fromSpan<float>(env, indexer.normGain);
  result["normEpsilon"] = indexer.normEpsilon;
  result["invFreq"] = fromSpan<double>(env, indexer.invFreq);
  return result;
}

// Describes a layer in the form of the public API's Layer.
Napi::Object fromLayer(Napi::Env env, const LayerRequest& request) {
  auto layer = Napi::Object::New(env);
  if (request.stateBytes > 0) {
    layer["stateBytes"] = request.stateBytes;
    return layer;
  }
  const LayerSpec& spec = request.attention;
  layer["queryHeads"] = spec.queryHeads;
  layer["kvHeads"] = spec.kv.kvHeads;
  layer["keyDim"] = spec.kv.keyDim;
  layer["valueDim"] = spec.kv.valueDim;
  layer["scale"] = spec.scale;
  if (spec.kv.valueInKey) layer["valueInKey"] = true;
  if (spec.window > 0) layer["window"] = spec.window;
  if (spec.attentionChunk > 0) layer["attentionChunk"] = spec.attentionChunk;
  if (spec.softcap != 0) layer["softcap"] = spec.softcap;
  if (!spec.sinks.empty()) layer["sinks"] = fromSpan<float>(env, spec.sinks);
  if (request.sharesKvWith != kNoLayer) layer["sharesKvWith"] = request.sharesKvWith;
  if (spec.sparse) layer["sparse"] = true;
  if (spec.indexer) layer["indexer"] = fromIndexer(env, *spec.indexer);
  if (spec.rope) {
    auto rope = Napi::Object::New(env);
    rope["invFreq"] = fromSpan<double>(env, spec.rope->invFreq);
    rope["layout"] = spec.rope->interleaved ? "interleaved" : "half";
    rope["offset"] = spec.rope->offset;
    layer["rope"] = rope;
  }
  return layer;
}

Napi::Object describeEngine(Call call) {
  const llama::Engine& engine = engineOf(call);
  auto layers = Napi::Array::New(call.Env());
  for (const LayerRequest& layer : engine.layers()) layers[layers.Length()] = fromLayer(call.Env(), layer);
  auto result = Napi::Object::New(call.Env());
  result["layers"] = layers;
  result["vocabSize"] = engine.vocabSize();
  result["contextLength"] = engine.contextLength();
  result["stepTokens"] = engine.limits().tokens;
  result["maxSequences"] = engine.limits().sequences;
  result["maxDrafts"] = llama::kMostDrafts;
  result["skipsLayersAlone"] = engine.skipsLayersAlone();
  result["llamaVersion"] = llama::kVersion;
  if (!engine.unpackedBecause().empty()) result["unpackedBecause"] = engine.unpackedBecause();
  if (!engine.inexactBecause().empty()) result["inexactBecause"] = engine.inexactBecause();
  return result;
}

llama::Row toPassRow(const Napi::Object& row) {
  const std::span<const int> tokens = toSpan<int>(row["tokens"]);
  if (tokens.empty()) fail(ErrorCode::kRange, "a row must have at least one token, got none");
  const int outputs = toInt(row["outputs"]);
  if (outputs < 0 || outputs > std::ssize(tokens))
    fail(ErrorCode::kRange, "a row must have from 0 to ", tokens.size(), " outputs, got ", outputs);
  return {tokens, toInt(row["start"]), outputs};
}

struct PassGraph {
  std::shared_ptr<Step> step;
  std::vector<llama::Row> rows;
};

PassGraph toPassGraph(const Napi::Object& graph) {
  return {Handle<HeldStep>::unwrap(graph["step"]).step, toList(graph["rows"], toPassRow)};
}

void runPass(Call call) {
  llama::Engine& engine = engineOf(call);
  std::span<float> logits = toSpan<float>(call[2]);
  for (const auto& [step, rows] : toList(call[1], toPassGraph)) logits = engine.run(*step, rows, logits);
}

Napi::Value tokenizerInfo(Call call) {
  const llama::Vocabulary::Info info = vocabularyOf(call).info();
  auto result = Napi::Object::New(call.Env());
  if (info.chatTemplate) result["chatTemplate"] = *info.chatTemplate;
  if (info.bosToken >= 0) result["bosToken"] = info.bosToken;
  if (info.eosToken >= 0) result["eosToken"] = info.eosToken;
  result["addsBos"] = info.addsBos;
  result["stopTokens"] = fromSpan<int32_t>(call.Env(), info.stopTokens);
  result["controlTokens"] = fromSpan<int32_t>(call.Env(), info.controlTokens);
  result["suppressedTokens"] = fromSpan<int32_t>(call.Env(), info.suppressedTokens);
  return result;
}

Napi::Value readMetadata(Call call) {
  const std::optional<std::string> text = vocabularyOf(call).metadata(toText(call[1]));
  return text ? Napi::String::New(call.Env(), *text) : call.Env().Undefined();
}

Napi::Value tokenize(Call call) {
  return fromSpan<int32_t>(call.Env(),
                           vocabularyOf(call).encode(toText(call[1]), toBool(call[2]), toBool(call[3])));
}

Napi::Value tokenPiece(Call call) {
  const std::string bytes = vocabularyOf(call).piece(toInt(call[1]));
  return fromSpan<uint8_t>(call.Env(), {reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size()});
}

}  // namespace

void defineLlama(Napi::Object exports) {
  define<loadLlama>(exports, "loadLlama");
  define<openEngine>(exports, "openEngine");
  define<closeEngine>(exports, "closeEngine");
  define<describeEngine>(exports, "describeEngine");
  define<runPass>(exports, "runPass");
  define<setThreads>(exports, "setThreads");
  define<shareVocabulary>(exports, "shareVocabulary");
  define<openVocabulary>(exports, "openVocabulary");
  define<readMetadata>(exports, "readMetadata");
  define<tokenizerInfo>(exports, "tokenizerInfo");
  define<tokenize>(exports, "tokenize");
  define<tokenPiece>(exports, "tokenPiece");
}

}  // namespace pagewise::binding
