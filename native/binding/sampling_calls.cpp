// The sampler's passes over the vocabulary.
#include "binding/addon.h"
#include "sampling/scores.h"

namespace pagewise::binding {
namespace {

sampling::Scores& scoresOf(Call call) { return Handle<sampling::Scores>::unwrap(call[0]); }

Napi::Object fromScored(Napi::Env env, sampling::Scored scored) {
  auto result = Napi::Object::New(env);
  result["token"] = scored.token;
  result["logit"] = scored.logit;
  return result;
}

Napi::Value createScores(Call call) { return Handle<sampling::Scores>::wrap(call.Env(), {}); }

Napi::Object assignScores(Call call) {
  sampling::Penalties penalties;
  if (!call[2].IsUndefined()) {
    const auto given = call[2].As<Napi::Object>();
    penalties = {toSpan<int>(given["repeated"]), static_cast<float>(toDouble(given["repetition"])),
                 toSpan<float>(given["offsets"])};
  }
  return fromScored(call.Env(), scoresOf(call).assign(toSpan<float>(call[1]), penalties));
}

Napi::Object maskScores(Call call) {
  return fromScored(call.Env(), scoresOf(call).keepOnly(toSpan<int>(call[1])));
}

Napi::Int32Array likeliestTokens(Call call) {
  std::vector<int> tokens;
  for (const sampling::Scored& scored : scoresOf(call).likeliest(toSize(call[1])))
    tokens.push_back(scored.token);
  return fromSpan<int>(call.Env(), tokens);
}

double totalWeight(Call call) { return scoresOf(call).totalWeight(); }

int drawToken(Call call) {
  const auto given = call[1].As<Napi::Object>();
  const sampling::Filters filters{toDouble(given["temperature"]), toSize(given["topK"]),
                                  toDouble(given["topP"]), toDouble(given["logMinP"])};
  return scoresOf(call).draw(filters, toDouble(call[2]));
}

}  // namespace

void defineSampling(Napi::Object exports) {
  define<createScores>(exports, "createScores");
  define<assignScores>(exports, "assignScores");
  define<maskScores>(exports, "maskScores");
  define<likeliestTokens>(exports, "likeliestTokens");
  define<totalWeight>(exports, "totalWeight");
  define<drawToken>(exports, "drawToken");
}

}  // namespace pagewise::binding
