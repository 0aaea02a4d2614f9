// Measurements for the benchmark's model of many threads.
#include "binding/held_cache.h"

namespace pagewise::binding {
namespace {

void recordTasks(Call call) {
  HeldStep& held = heldStep(call);
  held.recorder = std::make_shared<cpu::TaskRecorder>();
  held.recordedThreads = std::clamp(toInt(call[1]), 1, 1 << 16);
}

Napi::Array recordedTasks(Call call) {
  const Napi::Env env = call.Env();
  auto regions = Napi::Array::New(env);
  const std::shared_ptr<cpu::TaskRecorder> recorder = std::move(heldStep(call).recorder);
  if (recorder == nullptr) return regions;
  for (const cpu::TaskRecorder::RecordedRegion& recorded : recorder->regions()) {
    auto stages = Napi::Array::New(env);
    for (const auto& [waitsFor, seconds] : recorded.stages) {
      auto stage = Napi::Object::New(env);
      stage["waitsFor"] = waitsFor;
      stage["seconds"] = fromSpan<double>(env, seconds);
      stages[stages.Length()] = stage;
    }
    auto region = Napi::Object::New(env);
    region["threads"] = recorded.threads;
    region["stages"] = stages;
    region["seconds"] = recorded.seconds;
    regions[regions.Length()] = region;
  }
  return regions;
}

Napi::Object measureJoinCosts(Call call) {
  const cpu::JoinCosts costs = cpu::measureJoinCosts();
  auto result = Napi::Object::New(call.Env());
  result["handOver"] = costs.handOver;
  result["region"] = costs.region;
  return result;
}

}  // namespace

void defineRecording(Napi::Object exports) {
  define<measureJoinCosts>(exports, "measureJoinCosts");
  define<recordTasks>(exports, "recordTasks");
  define<recordedTasks>(exports, "recordedTasks");
}

}  // namespace pagewise::binding
