// Caches, sequences and steps.
#include "binding/held_cache.h"

namespace pagewise::binding {
namespace {

Sequence& sequenceOf(Call call) { return *SequenceHandle::unwrap(call[0]); }

Napi::Value createCache(Call call) {
  const auto options = call[0].As<Napi::Object>();
  auto cache = std::make_shared<Cache>(CacheOptions{
      .layers = toList(options["layers"], toLayer),
      .maxBytes = toSize(options["maxBytes"]),
      .threads = toInt(options["threads"]),
      .isa = toText(options["isa"]),
      .checkpointInterval = toInt(options["checkpointInterval"]),
  });
  return Handle<HeldCache>::wrap(call.Env(), {call.Env(), std::move(cache)});
}

Media toMedia(const Napi::Object& span) {
  Media media{{toInt(span["start"]), toInt(span["end"])}, {}};
  const std::span<uint8_t> digest = toSpan<uint8_t>(span["digest"]);
  std::copy_n(digest.begin(), std::min(digest.size(), sizeof media.digest),
              reinterpret_cast<uint8_t*>(media.digest.data()));
  return media;
}

Napi::Value open(Call call) {
  // A prefetch may have taken memory.
  heldCache(call).reportMemory();
  return SequenceHandle::wrap(call.Env(), cacheOf(call).open(toPrompt(call[1])));
}
Napi::Value pin(Call call) { return SequenceHandle::wrap(call.Env(), cacheOf(call).pin(toPrompt(call[1]))); }
Napi::Value openGuess(Call call) {
  return SequenceHandle::wrap(call.Env(), cacheOf(call).openGuess(toPrompt(call[1])));
}

Napi::Object stats(Call call) {
  const Stats stats = cacheOf(call).stats();
  auto result = Napi::Object::New(call.Env());
  result["maxBytes"] = stats.maxBytes;
  result["liveBytes"] = stats.liveBytes;
  result["cachedBytes"] = stats.cachedBytes;
  result["peakBytes"] = stats.peakBytes;
  result["evictedBytes"] = stats.evictedBytes;
  result["reusedTokens"] = stats.reusedTokens;
  result["shiftedTokens"] = stats.shiftedTokens;
  result["computedTokens"] = stats.computedTokens;
  result["sequences"] = stats.sequences;
  result["checkpoints"] = stats.checkpoints;
  return result;
}

Napi::Array explain(Call call) {
  const Model& model = cacheOf(call).core().model;
  auto result = Napi::Array::New(call.Env());
  for (const ModelLayer& layer : model.layers()) {
    auto entry = Napi::Object::New(call.Env());
    entry["device"] = layer.backend().name();
    entry["kernel"] = layer.attention ? describeKernel(*layer.attention) : "none (the caller computes it)";
    entry["bytesPerToken"] = model.bytesPerToken(static_cast<int>(result.Length()));
    if (!layer.attention) entry["stateBytes"] = layer.stateBytes;
    if (layer.attention && !layer.attention->fallback.empty()) entry["fallback"] = layer.attention->fallback;
    result[result.Length()] = entry;
  }
  return result;
}

void audit(Call call) { cacheOf(call).audit(); }

void clear(Call call) {
  cacheOf(call).clear();
  heldCache(call).reportMemory();
}

void closeCache(Call call) {
  cacheOf(call).close();
  heldCache(call).reportMemory();
}

Napi::Object reuse(Call call) {
  constexpr const char* kReasons[] = {"hit",           "cold",           "evicted", "diverged",
                                      "no-checkpoint", "window-evicted", "media"};
  const Reuse& reuse = sequenceOf(call).reuse();
  auto result = Napi::Object::New(call.Env());
  result["matched"] = reuse.matched;
  result["reused"] = reuse.reused;
  result["shifted"] = reuse.shifted;
  result["reason"] = kReasons[static_cast<int>(reuse.reason)];
  if (reuse.layer != kNoLayer) result["layer"] = reuse.layer;
  if (!reuse.shiftRefused.empty()) result["shiftRefused"] = reuse.shiftRefused;
  return result;
}

int length(Call call) { return sequenceOf(call).length(); }
Napi::Value nextChunk(Call call) {
  return fromSpan(call.Env(), sequenceOf(call).nextChunk(std::max(1, toInt(call[1]))));
}
Napi::Value fork(Call call) { return SequenceHandle::wrap(call.Env(), sequenceOf(call).fork()); }
int truncate(Call call) { return sequenceOf(call).truncate(toInt(call[1])); }
void shift(Call call) { sequenceOf(call).shift(toInt(call[1]), toInt(call[2])); }
void closeSequence(Call call) { sequenceOf(call).close(); }

void checkRead(Call call) { sequenceOf(call).checkRead(toInt(call[1]), {toInt(call[2]), toInt(call[3])}); }

void read(Call call) {
  checkRead(call);
  const int layer = toInt(call[1]);
  const Span range{toInt(call[2]), toInt(call[3])};
  const KvShape& kv = sequenceOf(call).model().attention(layer).kv;
  const std::span<float> k = toSpan<float>(call[4]);
  const std::span<float> v = toSpan<float>(call[5]);
  checkSize("k", k, range.end - range.begin, kv.kvHeads, kv.keyDim);
  checkSize("v", v, range.end - range.begin, kv.kvHeads, kv.valueDim);
  sequenceOf(call).read(layer, range, k.data(), v.data());
}

std::vector<StepRow> toRows(const Napi::Value& rows) {
  return toList(rows, [](const Napi::Object& row) {
    return StepRow{SequenceHandle::unwrap(row["sequence"]), toVector<Token>(row["tokens"])};
  });
}

bool fits(Call call) { return Step::fits(cacheOf(call), toRows(call[1])); }

bool makeSpareRoom(Call call) { return Step::makeSpareRoom(cacheOf(call), toRows(call[1]).at(0)); }

Napi::Value whichFit(Call call) {
  const std::vector<bool> fit = Step::whichFit(cacheOf(call), toRows(call[1]));
  Napi::Array list = Napi::Array::New(call.Env(), fit.size());
  for (uint32_t i = 0; i < fit.size(); ++i) list.Set(i, Napi::Boolean::New(call.Env(), fit[i]));
  return list;
}

Napi::Value begin(Call call) {
  HeldCache& held = heldCache(call);
  auto step = std::make_shared<Step>(held.cache, toRows(call[1]));
  held.reportMemory();
  return Handle<HeldStep>::wrap(call.Env(), {std::move(step)});
}

void writeLayer(Call call) { stepOf(call).write(toInt(call[1]), toKvInput(call, 2)); }

void attendSync(Call call) {
  const HeldStep& held = heldStep(call);
  const int layer = toInt(call[1]);
  const QueryInput queries = toQueryInput(call, 5);
  const KvInput input = toKvInput(call, 2);
  held.recorder == nullptr
      ? held.step->attend(layer, queries, input)
      : held.step->attend(layer, queries, input, {held.recorder.get(), held.recordedThreads});
}

Napi::Promise attend(Call call) {
  const std::shared_ptr<Step> step = heldStep(call).step;
  const int layer = toInt(call[1]);
  const auto retire = [step, layer](std::exception_ptr& failure) {
    if (step->wasAborted()) failure = failureOf([] { fail(ErrorCode::kAborted, "the step was aborted"); });
    step->retire(layer, failure != nullptr);
  };
  const auto start = [step, layer, queries = toQueryInput(call, 5), input = toKvInput(call, 2)](
                         Jobs::Done done) { step->attendLater(layer, queries, input, std::move(done)); };
  return Addon::of(call.Env()).jobs.run(call, {start, [step] { step->abort(); }, retire});
}

Napi::Object state(Call call) {
  HeldStep& held = heldStep(call);
  const Step::StateView state = held.step->state(toInt(call[1]), toInt(call[2]));
  if (held.views == nullptr) {
    auto views = std::make_shared<StateViews>(call.Env());
    held.step->onEnd = [views] { views->detachAll(); };
    held.views = std::move(views);
  }
  auto result = Napi::Object::New(call.Env());
  result["previous"] = held.views->add(state.previous, state);
  result["next"] = held.views->add(state.next, state);
  return result;
}

void commit(Call call) {
  stepOf(call).commit(call[1].IsUndefined() ? std::nullopt : std::optional(toVector<int>(call[1])));
}

void abort(Call call) { stepOf(call).abort(); }

}  // namespace

Prompt toPrompt(const Napi::Value& value) {
  const auto prompt = value.As<Napi::Object>();
  return {
      .tokens = toVector<Token>(prompt["tokens"]),
      .scope = prompt.Get("scope").As<Napi::String>().Utf16Value(),
      .checkpoints = toVector<int>(prompt["checkpoints"]),
      .media = toList(prompt["media"], toMedia),
      .minRun = toInt(prompt["minRun"]),
  };
}

void defineCache(Napi::Object exports) {
  define<createCache>(exports, "createCache");
  define<open>(exports, "open");
  define<openGuess>(exports, "openGuess");
  define<pin>(exports, "pin");
  define<stats>(exports, "stats");
  define<explain>(exports, "explain");
  define<audit>(exports, "audit");
  define<clear>(exports, "clear");
  define<closeCache>(exports, "closeCache");

  define<reuse>(exports, "reuse");
  define<length>(exports, "length");
  define<nextChunk>(exports, "nextChunk");
  define<fork>(exports, "fork");
  define<truncate>(exports, "truncate");
  define<shift>(exports, "shift");
  define<checkRead>(exports, "checkRead");
  define<read>(exports, "read");
  define<closeSequence>(exports, "closeSequence");

  define<fits>(exports, "fits");
  define<makeSpareRoom>(exports, "makeSpareRoom");
  define<whichFit>(exports, "whichFit");
  define<begin>(exports, "begin");
  define<writeLayer>(exports, "writeLayer");
  define<attendSync>(exports, "attendSync");
  define<attend>(exports, "attend");
  define<state>(exports, "state");
  define<commit>(exports, "commit");
  define<abort>(exports, "abort");
}

}  // namespace pagewise::binding
