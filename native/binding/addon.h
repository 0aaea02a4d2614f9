// What the binding's parts share. binding.d.ts describes every function that they define.
#pragma once

#include "binding/jobs.h"
#include "binding/values.h"
#include "cache/model.h"

namespace pagewise::binding {

using Call = const Napi::CallbackInfo&;

// One for each JavaScript thread.
struct Addon {
  explicit Addon(Napi::Env env) : jobs(env) {}
  static Addon& of(Napi::Env env) { return *env.GetInstanceData<Addon>(); }

  Jobs jobs;
  Napi::FunctionReference errorClass;
};

Napi::Error toError(Napi::Env env, const std::exception_ptr& failure);

// Exports a function, and turns whatever it throws into a JavaScript error.
template <auto kFunction>
void define(Napi::Object exports, const char* name) {
  exports[name] = Napi::Function::New(
      exports.Env(),
      [](Call call) -> Napi::Value {
        try {
          if constexpr (std::is_void_v<decltype(kFunction(call))>) {
            kFunction(call);
            return call.Env().Undefined();
          } else {
            return Napi::Value::From(call.Env(), kFunction(call));
          }
        } catch (...) {
          throw toError(call.Env(), std::current_exception());
        }
      },
      name);
}

LayerRequest toLayer(const Napi::Object& layer);

// Node unloads an addon with the last worker thread that used it, but the pool's threads live on.
void stayLoaded();

void defineAttention(Napi::Object exports);
void defineCache(Napi::Object exports);
void defineLlama(Napi::Object exports);
void defineRecording(Napi::Object exports);
void defineSampling(Napi::Object exports);
void defineTransfers(Napi::Object exports);

}  // namespace pagewise::binding
