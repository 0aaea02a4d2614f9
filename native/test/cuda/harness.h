// These tests also run on a machine that has only CMake and nvcc, so they use no test library.
#pragma once

#include <functional>

#include "error.h"
#include "test/support/reference.h"

namespace pagewise::test {

// Defining one adds it to those that run.
struct GpuTest {
  GpuTest(const char* name, void (*run)());
};

template <class... Parts>
void expect(bool holds, const Parts&... what) {
  if (!holds) throw std::logic_error(concat("expected ", what...));
}

// `action` throws an Error with this code, whose message contains `text`.
void expectFailure(ErrorCode code, const std::string& text, const std::function<void()>& action);

inline LayerSpec onDevice(Device device, LayerSpec spec) {
  spec.device = device;
  return spec;
}

}  // namespace pagewise::test
