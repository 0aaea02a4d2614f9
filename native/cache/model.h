// A model's layers, and how what they store is grouped into pages.
#pragma once

#include <algorithm>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "attention/backend.h"

namespace pagewise {

constexpr int kNoLayer = -1;
constexpr int kMaxTokenGroups = 6;

struct LayerRequest {
  LayerSpec attention;
  int sharesKvWith = kNoLayer;
  size_t stateBytes = 0;  // above 0 for a recurrent layer, which has no other field
};

enum class Storage : uint8_t { kFull, kWindow, kState };

// What a page holds on one back end. Every layer's share of it starts on a cache line.
struct PageSection {
  const Backend* backend;
  size_t bytes;
};

// Layers that keep the same tokens. One page holds 16 tokens of them all, or all their recurrent state.
struct Group {
  Storage storage;
  int window = 0;
  std::vector<int> layers = {};
  size_t pageBytes = 0;
  std::vector<PageSection> sections = {};

  // The first token that a sequence of this length needs in order to go on.
  int firstNeeded(int length) const {
    return storage == Storage::kWindow ? std::max(0, length - window + 1) : 0;
  }
};

struct ModelLayer {
  std::optional<const Layer> attention;
  size_t stateBytes = 0;
  int source = kNoLayer;  // the layer that stores what this one reads: itself, unless it shares KV
  int group = 0;
  int section = 0;    // of the group's pages
  size_t offset = 0;  // within that section

  const Backend& backend() const;
};

class Model {
 public:
  Model(std::vector<LayerRequest> requests, const cpu::Isa& isa);

  const cpu::Isa& isa() const { return *isa_; }
  const std::vector<ModelLayer>& layers() const { return layers_; }
  // These throw a range error unless there is such a layer.
  const Layer& attention(int index) const;
  const ModelLayer& recurrent(int index) const;

  // Groups of tokens come first, the full one before windows, and then that of the state.
  const std::vector<Group>& groups() const { return groups_; }
  int tokenGroups() const { return static_cast<int>(groups_.size()) - (hasState() ? 1 : 0); }
  int stateGroup() const { return tokenGroups(); }
  bool hasFull() const { return groups_.front().storage == Storage::kFull; }
  bool hasState() const { return groups_.back().storage == Storage::kState; }
  bool needsCheckpoints() const { return groups_.back().storage != Storage::kFull; }
  bool seesAheadInMedia() const { return seesAheadInMedia_; }

  // Why keys cannot be moved, or empty if they can.
  const std::string& shiftRefusal() const { return shiftRefusal_; }

  size_t bytesPerToken(int index) const;
  // The most that one sequence holds on its way to `tokens`, in steps of up to `chunkTokens`.
  double bytesFor(int tokens, int chunkTokens) const;

 private:
  const ModelLayer& layer(int index) const;
  void add(LayerRequest request, const std::set<int>& readDensely);
  void makeGroups();
  void place(int index, int group, size_t bytes);

  const cpu::Isa* isa_;
  std::vector<ModelLayer> layers_;
  std::vector<Group> groups_;
  bool seesAheadInMedia_ = false;
  std::string shiftRefusal_;
};

}  // namespace pagewise
