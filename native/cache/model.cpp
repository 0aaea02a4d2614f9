#include "cache/model.h"

#include <climits>
#include <functional>
#include <utility>

#include "backends/choose.h"
#include "error.h"

namespace pagewise {
namespace {

constexpr int kNoWindow = INT_MAX;

void checkSharing(const KvShape& own, const KvShape& source, const std::string& label) {
  const auto same = [&](const char* name, const auto& mine, const auto& theirs) {
    if (mine == theirs) return;
    fail(ErrorCode::kRange, label, name, " must be that of the layer whose KV it shares (", std::boolalpha,
         theirs, "), got ", mine);
  };
  same("kvHeads", own.kvHeads, source.kvHeads);
  same("keyDim", own.keyDim, source.keyDim);
  same("valueDim", own.valueDim, source.valueDim);
  same("valueInKey", own.valueInKey, source.valueInKey);
  same("keyType", std::string(infoOf(own.keyType).name), std::string(infoOf(source.keyType).name));
  same("valueType", std::string(infoOf(own.valueType).name), std::string(infoOf(source.valueType).name));
  same("hadamard", own.hadamard, source.hadamard);
}

}  // namespace

const Backend& ModelLayer::backend() const { return attention ? *attention->backend : stateBackend(); }

Model::Model(std::vector<LayerRequest> requests, const cpu::Isa& isa) : isa_(&isa) {
  if (requests.empty()) fail(ErrorCode::kRange, "layers must have at least one layer, got none");
  // The layers whose pages a dense layer reads.
  std::set<int> readDensely;
  for (int index = 0; index < std::ssize(requests); ++index) {
    const LayerRequest& request = requests[index];
    if (!request.attention.isSparse())
      readDensely.insert(request.sharesKvWith == kNoLayer ? index : request.sharesKvWith);
  }
  for (LayerRequest& request : requests) add(std::move(request), readDensely);
  makeGroups();
}

void Model::add(LayerRequest request, const std::set<int>& readDensely) {
  const auto index = static_cast<int>(layers_.size());
  const std::string label = concat("layers[", index, "].");
  const auto refuseShift = [&](const char* reason) {
    if (shiftRefusal_.empty()) shiftRefusal_ = concat("layer ", index, " ", reason);
  };
  if (request.stateBytes > 0) {
    refuseShift("is recurrent, and a state cannot be moved");
    layers_.push_back({.attention = {}, .stateBytes = request.stateBytes, .source = index});
    return;
  }
  int source = index;
  if (request.sharesKvWith != kNoLayer) {
    source = request.sharesKvWith;
    if (source < 0 || source >= index || !layers_[source].attention || layers_[source].source != source) {
      fail(ErrorCode::kRange, label, "sharesKvWith must be an earlier layer that stores KV, got ", source);
    }
    if (request.attention.indexer)
      fail(ErrorCode::kUnsupported, label,
           "indexer cannot go with sharesKvWith, since the layer stores nothing");
    checkSharing(request.attention.kv, attention(source).kv, label);
  } else if (request.attention.indexer) {
    refuseShift("has an indexer, whose keys cannot be rotated to a new position");
  } else if (!request.attention.rope) {
    refuseShift("has no rope, so its keys cannot be rotated to a new position");
  }
  seesAheadInMedia_ |= request.attention.bidirectionalMedia;
  const KvSharing sharing{source == index ? nullptr : &attention(source), readDensely.contains(source)};
  layers_.push_back(
      {.attention = chooseLayer(std::move(request.attention), *isa_, label, sharing), .source = source});
}

void Model::makeGroups() {
  const auto count = static_cast<int>(layers_.size());
  std::vector<int> kept(count, 0);
  for (const ModelLayer& layer : layers_) {
    if (!layer.attention) continue;
    // A window of 1 is kept as 2, so that a sequence always holds the page that it appends to.
    // Chunks are kept as a window of their length: a shift or a truncation moves where the last one starts.
    const int reach = layer.attention->reach();
    const int window = reach == 0 ? kNoWindow : std::max(2, reach);
    kept[layer.source] = std::max(kept[layer.source], window);
  }
  std::set<int, std::greater<>> windows(kept.begin(), kept.end());
  windows.erase(0);
  for (const int window : windows) {
    // Narrower windows than these join the last group, and keep more than they need.
    if (groups_.size() == kMaxTokenGroups) break;
    groups_.push_back(window == kNoWindow ? Group{Storage::kFull} : Group{Storage::kWindow, window});
  }
  const auto tokenGroups = static_cast<int>(groups_.size());

  for (int index = 0; index < count; ++index) {
    ModelLayer& layer = layers_[index];
    if (!layer.attention) {
      if (std::cmp_equal(groups_.size(), tokenGroups)) groups_.push_back({Storage::kState});
      place(index, tokenGroups, layer.stateBytes);
    } else if (layer.source == index) {
      const auto rank = static_cast<int>(std::distance(windows.begin(), windows.find(kept[index])));
      place(index, std::min(rank, tokenGroups - 1), layer.attention->pageBytes());
    } else {
      layer.group = layers_[layer.source].group;
      layer.section = layers_[layer.source].section;
      layer.offset = layers_[layer.source].offset;
    }
  }
}

void Model::place(int index, int group, size_t bytes) {
  Group& target = groups_[group];
  ModelLayer& layer = layers_[index];
  layer.group = group;
  layer.section = static_cast<int>(
      std::ranges::find(target.sections, &layer.backend(), &PageSection::backend) - target.sections.begin());
  if (layer.section == std::ssize(target.sections)) target.sections.push_back({&layer.backend(), 0});
  layer.offset = target.sections[layer.section].bytes;
  target.sections[layer.section].bytes += (bytes + cpu::kLineBytes - 1) / cpu::kLineBytes * cpu::kLineBytes;
  target.layers.push_back(index);
  target.pageBytes += bytes;
}

const ModelLayer& Model::layer(int index) const {
  if (index < 0 || std::cmp_greater_equal(index, layers_.size())) {
    fail(ErrorCode::kRange, "layer must be from 0 to ", layers_.size() - 1, ", got ", index);
  }
  return layers_[index];
}

const Layer& Model::attention(int index) const {
  const std::optional<const Layer>& found = layer(index).attention;
  if (!found)
    fail(ErrorCode::kRange, "layer must be an attention layer, got ", index, ", which is recurrent");
  return *found;
}

const ModelLayer& Model::recurrent(int index) const {
  const ModelLayer& found = layer(index);
  if (found.attention)
    fail(ErrorCode::kRange, "layer must be a recurrent layer, got ", index, ", which attends");
  return found;
}

size_t Model::bytesPerToken(int index) const {
  const ModelLayer& found = layer(index);
  return found.attention && found.source == index ? found.attention->pageBytes() / kPageTokens : 0;
}

double Model::bytesFor(int tokens, int chunkTokens) const {
  double bytes = 0;
  for (const Group& group : groups_) {
    int pages = pagesFor(tokens);
    if (group.storage == Storage::kState) pages = std::min(tokens, 2);  // the previous and the next
    if (group.storage == Storage::kWindow) {
      // The window may start in a page's last slot.
      pages = std::min(pages, pagesFor(std::min(group.window - 1, tokens) + chunkTokens + kPageTokens - 1));
    }
    bytes += static_cast<double>(pages) * static_cast<double>(group.pageBytes);
  }
  return bytes;
}

}  // namespace pagewise
