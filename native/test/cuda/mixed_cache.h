#pragma once

#include "cache/transfer.h"
#include "test/cuda/driven_cache.h"

namespace pagewise::test {

// A full layer and a window layer on `device`, each beside one on the CPU, and a layer that shares the first.
inline std::vector<LayerRequest> mixedLayers(Device device) {
  LayerSpec spec = specOf({2, 2, 64, 64}, KvType::kQ8_0, KvType::kF16);
  spec.rope = Rope{{1, 0.1, 0.01}};
  LayerSpec window = spec;
  window.window = 40;
  return {
      {onDevice(device, spec)}, {spec}, {window}, {onDevice(device, window)}, {onDevice(device, window), 0}};
}

// What a store would get of a sequence's tokens, in each group.
inline std::vector<std::vector<std::byte>> exportAll(const DrivenCache& driven,
                                                     const std::vector<Key>& keys) {
  const Transfer transfer(driven.cache, {}, keys);
  std::vector<std::vector<std::byte>> groups;
  for (int group = 0; group < driven.cache->core().model.tokenGroups(); ++group) {
    groups.emplace_back(keys.size() * Transfer::unitBytes(driven.cache->core().model, group));
    expect(transfer.exportTokens(group, 0, groups.back()), "the tokens to be cached");
  }
  return groups;
}

inline void importAll(const DrivenCache& driven, const std::vector<Key>& keys,
                      const std::vector<std::vector<std::byte>>& groups) {
  std::vector<Transfer::Buffers> buffers;
  for (const auto& bytes : groups) buffers.push_back({bytes});
  expect(Transfer(driven.cache, {}, keys).importTokens({0, static_cast<int>(keys.size())}, buffers),
         "the tokens to fit");
}

}  // namespace pagewise::test
