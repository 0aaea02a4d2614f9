#include "cpu/isa.h"

#include <initializer_list>
#include <string>

#include "cpu/features.h"
#include "error.h"

namespace pagewise::cpu {

// clang-format off
namespace portable { extern const Target kTarget; }
namespace avx2 { extern const Target kTarget; }
namespace avxvnni { extern const Target kTarget; }
namespace avx512 { extern const Target kTarget; }
namespace avx512vnni { extern const Target kTarget; }
namespace avx512bf16 { extern const Target kTarget; }
namespace neon { extern const Target kTarget; }
namespace neondot { extern const Target kTarget; }
// clang-format on

namespace {

[[maybe_unused]] Target extend(Target base, const Target& extension) {
  for (int type = 0; type < kKvTypeCount; ++type) {
    if (extension.keys[type].score != nullptr) base.keys[type] = extension.keys[type];
    if (extension.values[type].accumulate != nullptr) {
      base.values[type] = extension.values[type];
      base.valuesInKeys[type] = extension.valuesInKeys[type];
    }
  }
  for (int type = 0; type < kWeightTypeCount; ++type) {
    if (extension.weights[type].multiply != nullptr) base.weights[type] = extension.weights[type];
  }
  return base;
}

std::vector<Isa> listIsas() {
  std::vector<Isa> isas;
  for (const char* name : {"portable", "avx2 without vnni", "avx2", "avx512 without vnni", "avx512",
                           "avx512bf16", "neon without dotprod", "neon"}) {
    isas.push_back({name, false, {}});
  }
  const auto offer = [&](std::string_view name, const Target& target) {
    for (Isa& isa : isas) {
      if (isa.name == name) isa = {isa.name, true, target};
    }
  };
  offer("portable", portable::kTarget);
  [[maybe_unused]] const Features& cpu = features();
#if defined(PAGEWISE_X86)
  if (cpu.avx2) {
    offer("avx2 without vnni", avx2::kTarget);
    offer("avx2", cpu.avxvnni ? extend(avx2::kTarget, avxvnni::kTarget) : avx2::kTarget);
  }
  if (cpu.avx512) {
    const Target best = cpu.avx512vnni ? extend(avx512::kTarget, avx512vnni::kTarget) : avx512::kTarget;
    offer("avx512 without vnni", avx512::kTarget);
    offer("avx512", best);
    if (cpu.avx512bf16) offer("avx512bf16", extend(best, avx512bf16::kTarget));
  }
#elif defined(PAGEWISE_ARM)
  offer("neon without dotprod", neon::kTarget);
  offer("neon", cpu.dotprod ? extend(neon::kTarget, neondot::kTarget) : neon::kTarget);
#endif
  return isas;
}

}  // namespace

const std::vector<Isa>& knownIsas() {
  // Never freed: workers may still be inside a kernel when the process exits.
  static const auto* const isas = new std::vector<Isa>(listIsas());
  return *isas;
}

std::vector<std::string_view> availableIsaNames() {
  std::vector<std::string_view> names;
  for (const Isa& isa : knownIsas()) {
    if (isa.available && isa.name.find(' ') == std::string_view::npos) names.push_back(isa.name);
  }
  return names;
}

const Isa& defaultIsa() {
  const Isa* best = &knownIsas().front();
  for (const Isa& isa : knownIsas()) {
    // Intel's VDPBF16PS has half the throughput of its FMA; AMD's has twice.
    if (isa.available && (isa.name != "avx512bf16" || features().amd)) best = &isa;
  }
  return *best;
}

const Isa& findIsa(std::string_view name) {
  if (name.empty()) return defaultIsa();
  for (const Isa& isa : knownIsas()) {
    if (isa.available && isa.name == name) return isa;
  }
  std::string offered;
  for (const std::string_view other : availableIsaNames())
    offered += concat(offered.empty() ? "" : ", ", other);
  fail(ErrorCode::kUnsupported, "this CPU cannot run isa '", name, "'; it can run ", offered);
}

}  // namespace pagewise::cpu
