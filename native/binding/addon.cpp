#include "binding/addon.h"

#include "cpu/cpu_limit.h"
#include "cpu/limits.h"
#include "cpu/thread_pool.h"
#include "cuda/backend/backend.h"

namespace pagewise::binding {
namespace {

const char* nameOf(ErrorCode code) {
  switch (code) {
    case ErrorCode::kCacheFull:
      return "CACHE_FULL";
    case ErrorCode::kClosed:
      return "CLOSED";
    case ErrorCode::kBusy:
      return "BUSY";
    case ErrorCode::kAborted:
      return "ABORTED";
    case ErrorCode::kUnsupported:
      return "UNSUPPORTED";
    case ErrorCode::kIncompleteStep:
      return "INCOMPLETE_STEP";
    case ErrorCode::kWindowEvicted:
      return "WINDOW_EVICTED";
    case ErrorCode::kOutOfMemory:
      return "OUT_OF_MEMORY";
    case ErrorCode::kAuditFailed:
      return "AUDIT_FAILED";
    case ErrorCode::kDeviceFailed:
      return "DEVICE_FAILED";
    default:
      return "INTERNAL";
  }
}

void setErrorClass(Call call) {
  Addon::of(call.Env()).errorClass = Napi::Persistent(call[0].As<Napi::Function>());
}

Napi::Object capabilities(Call call) {
  const Napi::Env env = call.Env();
  auto isas = Napi::Array::New(env);
  for (const std::string_view name : cpu::availableIsaNames()) isas[isas.Length()] = std::string(name);
  auto result = Napi::Object::New(env);
  result["isa"] = std::string(cpu::defaultIsa().name);
  result["isas"] = isas;
  result["cuda"] = hasGpu();
  result["threads"] = cpu::ThreadPool::shared().size();
  result["cores"] = cpu::defaultThreads();
  return result;
}

double measurePeak(Call call) {
  const cpu::Target& target = cpu::findIsa(toText(call[0])).target;
  const int type = static_cast<int>(toKvType(call[3]));
  const cpu::Instruction& instruction =
      toText(call[2]) == "keys" ? target.keys[type].instruction : target.values[type].instruction;
  return cpu::measurePeak(instruction, std::max(1, toInt(call[1])));
}

double measureBandwidth(Call call) {
  return cpu::measureBandwidth(cpu::findIsa(toText(call[0])), std::max(1, toInt(call[1])));
}

Napi::Object initialise(Napi::Env env, Napi::Object exports) {
  stayLoaded();
  env.SetInstanceData(new Addon(env));
  define<setErrorClass>(exports, "setErrorClass");
  define<capabilities>(exports, "capabilities");
  define<measurePeak>(exports, "measurePeak");
  define<measureBandwidth>(exports, "measureBandwidth");
  defineAttention(exports);
  defineCache(exports);
  defineLlama(exports);
  defineRecording(exports);
  defineSampling(exports);
  defineTransfers(exports);
  return exports;
}

}  // namespace

Napi::Error toError(Napi::Env env, const std::exception_ptr& failure) {
  const auto make = [&](const char* code, const char* message) {
    const Napi::FunctionReference& errorClass = Addon::of(env).errorClass;
    if (errorClass.IsEmpty()) return Napi::Error::New(env, message);
    return Napi::Error(env, errorClass.New({Napi::String::New(env, code), Napi::String::New(env, message)}));
  };
  try {
    std::rethrow_exception(failure);
  } catch (const Napi::Error& error) {
    return error;
  } catch (const Error& error) {
    if (error.code() == ErrorCode::kType) return Napi::TypeError::New(env, error.what());
    if (error.code() == ErrorCode::kRange) return Napi::RangeError::New(env, error.what());
    return make(nameOf(error.code()), error.what());
  } catch (const std::bad_alloc&) {
    return make("OUT_OF_MEMORY", "the system has no more memory");
  } catch (const std::exception& error) {
    return make("INTERNAL", error.what());
  }
}

NODE_API_MODULE(pagewise, initialise)

}  // namespace pagewise::binding
