#include "test/support/checks.h"

#include <algorithm>
#include <optional>

namespace pagewise::test {
namespace {

bool sameKernels(const Layer& a, const Layer& b) {
  return a.kernel.keys.score == b.kernel.keys.score &&
         a.kernel.values.accumulate == b.kernel.values.accumulate;
}

}  // namespace

void forEachIsa(const std::function<void(const cpu::Isa&)>& check) {
  for (const cpu::Isa* isa : options().isas) {
    INFO("isa: ", std::string(isa->name));
    check(*isa);
  }
}

void forEachKernel(const LayerSpec& spec, const std::function<void(const cpu::Isa&, const Layer&)>& check) {
  std::vector<Layer> checked;
  for (const cpu::Isa* isa : options().alreadyTested) checked.push_back(chooseLayer(spec, *isa));
  forEachIsa([&](const cpu::Isa& isa) {
    const Layer layer = chooseLayer(spec, isa);
    if (std::ranges::any_of(checked, [&](const Layer& other) { return sameKernels(layer, other); })) return;
    checked.push_back(layer);
    check(isa, layer);
  });
}

void checkAttention(const LayerSpec& spec, const Tensors& tensors, const std::vector<Feeding>& feedings) {
  INFO(describe(spec), ", tokens ", tensors.firstQuery, " to ", tensors.tokens);
  std::optional<Reference> reference;
  forEachKernel(spec, [&](const cpu::Isa& isa, const Layer& layer) {
    if (!reference) reference.emplace(spec, asStored(spec, isa, tensors));
    const Floats out = attendAll(spec, isa, tensors, feedings.front());
    CHECK_LE(reference->worstRowError(out), rowTolerance(layer));
    for (size_t feeding = 1; feeding < feedings.size(); ++feeding) {
      CAPTURE(feeding);
      CHECK(sameBits(attendAll(spec, isa, tensors, feedings[feeding]), out));
    }
  });
}

void checkFails(ErrorCode code, const std::string& text, const std::function<void()>& action) {
  try {
    action();
    FAIL_CHECK("nothing was thrown; expected: ", text);
  } catch (const Error& error) {
    const std::string message = error.what();
    INFO("message: ", message, "; expected: ", text);
    CHECK(error.code() == code);
    CHECK(message.find(text) != std::string::npos);
  }
}

}  // namespace pagewise::test
