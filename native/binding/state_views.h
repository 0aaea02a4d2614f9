#pragma once

#include <napi.h>

#include "cache/step.h"

namespace pagewise::binding {

// The buffers through which JavaScript sees one step's recurrent states.
class StateViews {
 public:
  explicit StateViews(Napi::Env env) : env_(env) {}

  // With null `data`, the buffer is zeros of its own.
  Napi::ArrayBuffer add(std::byte* data, const Step::StateView& state) {
    // A buffer that has been transferred cannot be detached from here, so each keeps its addresses valid.
    using Memory = std::shared_ptr<PageMemory>;
    const auto forget = [](Napi::Env /*env*/, void* /*data*/, Memory* memory) { delete memory; };
    const auto buffer =
        data == nullptr ? Napi::ArrayBuffer::New(env_, state.bytes)
                        : Napi::ArrayBuffer::New(env_, data, state.bytes, forget, new Memory(state.memory));
    buffers_.push_back(Napi::Persistent(buffer));
    return buffer;
  }

  // Also runs while a thread is torn down, so it ignores failures.
  void detachAll() {
    napi_handle_scope scope = nullptr;
    if (napi_open_handle_scope(env_, &scope) != napi_ok) return;
    for (const auto& reference : buffers_) {
      napi_value buffer = nullptr;
      napi_get_reference_value(env_, reference, &buffer);
      if (buffer != nullptr) napi_detach_arraybuffer(env_, buffer);
    }
    buffers_.clear();
    napi_close_handle_scope(env_, scope);
  }

 private:
  Napi::Env env_;
  std::vector<Napi::Reference<Napi::ArrayBuffer>> buffers_;
};

}  // namespace pagewise::binding
