#include "cpu/backend/sparse.h"

#include <algorithm>

#include "cpu/backend/gathered_keys.h"
#include "cpu/backend/indexer.h"
#include "cpu/backend/parts_buffer.h"
#include "cpu/row_bytes.h"

namespace pagewise {
namespace {

using cpu::kBlockKeys;
using cpu::Partial;

constexpr size_t kTasksPerThread = 4;

// Some query heads of one token, which all read one KV head.
struct HeadGroup {
  const Selection* token;
  int firstHead;
  int heads;
  size_t firstPart;  // if its segments are computed apart
};

// With few query heads, cpu::ScatteredKernel reads the selected keys where they lie. Returns the rows of its
// block, of which any spare ones repeat the last head; or 0 if the keys have to be gathered into panels.
int scatteredRows(const Layer& layer) {
  constexpr int kMost = cpu::kScatteredRows;
  if (layer.groupSize() > kMost || (layer.kv.keyDim | layer.kv.valueDim) % kQuantBlock != 0) return 0;
  return layer.groupSize() > kMost / 2 ? kMost : kMost / 2;
}

class SparseTile {
 public:
  SparseTile(const AttendCall& call, const HeadGroup& group)
      : call_(call),
        layer_(*call.layer),
        group_(group),
        keys_(group.token->keys),
        scatteredRows_(scatteredRows(layer_)),
        softmax_(layer_, std::max(scatteredRows_, group.heads)) {}

  void packQueries() {
    for (int row = 0; row < softmax_.block().rows; ++row)
      softmax_.packQuery(row, call_.q, group_.token->index,
                         group_.firstHead + std::min(row, group_.heads - 1));
  }

  void attendWhole() {
    packQueries();
    for (int begin = 0; begin < std::ssize(keys_); begin = segments_.endOf(begin)) {
      attendSegment(begin);
      for (int row = 0; row < group_.heads; ++row) softmax_.addToTotal(row, softmax_.segment(row));
    }
    finish({0, group_.heads});
  }

  void attendParts(Span keys, Partial* part) {
    packQueries();
    for (int begin = keys.begin; begin < keys.end; begin = segments_.endOf(begin)) {
      attendSegment(begin);
      for (int row = 0; row < group_.heads; ++row, part += RowTile::partialStride(layer_))
        softmax_.copy(softmax_.segment(row), *part);
    }
  }

  void mergeParts(Span rows, const Partial* parts) {
    const size_t stride = RowTile::partialStride(layer_);
    const int segments = segments_.countIn(0, static_cast<int>(keys_.size()));
    for (int segment = 0; segment < segments; ++segment, parts += group_.heads * stride) {
      for (int row = rows.begin; row < rows.end; ++row) softmax_.addToTotal(row, parts[row * stride]);
    }
    finish(rows);
  }

 private:
  void attendSegment(int begin) {
    checkCancelled(call_.cancelled);
    const KvShape& kv = layer_.kv;
    const cpu::Target& target = *layer_.target;
    const int end = std::min(segments_.endOf(begin), static_cast<int>(keys_.size()));
    softmax_.beginSegment(false);
    for (int first = begin; first < end; first += kBlockKeys) {
      RowList rows;
      rows.count = std::min(kBlockKeys, end - first);
      cpu::Block& block = softmax_.block();
      GatheredKeys gathered(target, block, rows.count);
      const auto scattered = [&](KvType type) { return target.sparse.scattered[static_cast<int>(type)]; };
      find(layer_.keyFormat(), 0, first, rows);
      scatteredRows_ > 0 ? scattered(kv.keyType).score(block, rows.rows) : gathered.score(kv.keyType, rows);
      layer_.kernel.values.softmaxBlock(block);
      if (!kv.valueInKey) find(layer_.valueFormat(), kv.keyBytes(), first, rows);
      scatteredRows_ > 0 ? scattered(kv.valueType).accumulate(block, rows.rows)
                         : gathered.accumulate(kv.valueType, rows);
      block.ranges = {};
    }
    softmax_.endSegment();
  }

  void find(const cpu::RowFormat& format, size_t offset, int first, RowList& list) {
    const size_t bytes = rowBytes(format.type, format.dim);
    offset += group_.firstHead / layer_.groupSize() * layer_.kv.headBytes();
    const auto pageOf = [&](int key) {
      return call_.pages.at(group_.token->pages[key / kPageTokens]) + offset;
    };
    if (format.tokenMajor) {
      for (size_t i = 0; i < std::size(list.rows); ++i) {
        const int key = keys_[std::min(first + i, keys_.size() - 1)];
        list.rows[i] = pageOf(key) + key % kPageTokens * bytes;
      }
      if (scatteredRows_ > 0)
        softmax_.block().ranges = {list.rows + kBlockKeys, kBlockKeys, static_cast<int>(bytes)};
      return;
    }
    // The pages are laid out for a dense layer that shares them, so each row has to be picked out.
    thread_local cpu::AlignedBuffer<std::byte> buffer;
    std::byte* picked = buffer.reserve(kBlockKeys * bytes);
    for (int i = 0; i < list.count; ++i, picked += bytes) {
      EncodedRow row;
      cpu::extractRow(format, pageOf(keys_[first + i]), keys_[first + i] % kPageTokens, row);
      cpu::packRow(format.type, format.dim, row, picked);
      list.rows[i] = list.rows[i + kBlockKeys] = picked;
    }
  }

  void finish(Span rows) const {
    for (int row = rows.begin; row < rows.end; ++row) {
      const int token = group_.token->index;
      const int head = group_.firstHead + row;
      keys_.empty() ? void(std::fill_n(call_.out.at(token, head), rowBytes(call_.out.type, call_.out.dim),
                                       std::byte{0}))
                    : softmax_.finish(row, token, head, call_.out);
    }
  }

  const AttendCall& call_;
  const Layer& layer_;
  const HeadGroup& group_;
  const std::vector<int32_t>& keys_;
  Segments segments_ = layer_.segments();
  int scatteredRows_;
  RowTile softmax_;
};

void attendSelected(const AttendCall& call, std::span<const Selection> tokens, const Workers& workers) {
  const Layer& layer = *call.layer;
  std::vector<HeadGroup> groups;
  for (const Selection& token : tokens) {
    for (int head = 0; head < layer.queryHeads; head += groups.back().heads) {
      groups.push_back({&token, head, std::min(kTileRows, layer.groupSize() - head % layer.groupSize()), 0});
    }
  }
  if (workers.threads == 1 || groups.size() >= kTasksPerThread * workers.threads) {
    return workers.forEach(groups.size(), [&](size_t i) { SparseTile(call, groups[i]).attendWhole(); });
  }

  struct Part {
    const HeadGroup* group;
    Span keys;
    size_t at;
  };
  const Segments segments = layer.segments();
  std::vector<Part> parts;
  size_t size = 0;
  for (HeadGroup& group : groups) {
    group.firstPart = size;
    // Nothing prefetches a task's first block, so the tasks start long and shorten towards the end.
    const int count = static_cast<int>(group.token->keys.size());
    for (int begin = 0; begin < count; begin = parts.back().keys.end) {
      const int wanted = static_cast<int>(static_cast<size_t>(count - begin) * groups.size() /
                                          (kTasksPerThread * workers.threads / 2));
      const int end = std::min(count, segments.endOf(begin + std::max(0, wanted - 1)));
      parts.push_back({&group, {begin, end}, size});
      size += segments.countIn(begin, end) * group.heads * RowTile::partialStride(layer);
    }
  }
  std::ranges::sort(parts, std::greater<>(), [](const Part& part) { return part.keys.size(); });
  const PartsBuffer buffer(size);
  const auto attendPart = [&](size_t i) {
    SparseTile(call, *parts[i].group).attendParts(parts[i].keys, buffer.data() + parts[i].at);
  };
  // Each group's rows are merged in this many slices.
  const int slices = std::clamp(workers.threads / static_cast<int>(groups.size()), 1, groups[0].heads);
  const auto merge = [&](size_t i) {
    const HeadGroup& group = groups[i / slices];
    const auto slice = static_cast<int>(i % slices);
    const Span rows{slice * group.heads / slices, (slice + 1) * group.heads / slices};
    SparseTile(call, group).mergeParts(rows, buffer.data() + group.firstPart);
  };
  const cpu::Stage stages[] = {cpu::Stage::of(parts.size(), attendPart),
                               cpu::Stage::of(groups.size() * slices, merge, 1)};
  workers.executor->run(stages, workers.threads);
}

void attendSlice(const AttendCall& call, std::span<Selection> tokens, const Workers& workers) {
  const SparseTensors& sparse = call.sparse;
  call.layer->indexer ? selectByIndexer(call, tokens, workers) : selectGiven(call, tokens, workers);
  attendSelected(call, tokens, workers);
  if (sparse.selectedOut == nullptr) return;
  for (const Selection& token : tokens) {
    int32_t* row = sparse.selectedOut + token.index * sparse.width;
    std::fill(std::ranges::copy(token.keys, row).out, row + sparse.width, -1);
  }
}

}  // namespace

void attendSparse(const AttendCall& call, const Workers& workers) {
  forEachSlice(call, [&](std::span<Selection> tokens) { attendSlice(call, tokens, workers); });
}

}  // namespace pagewise
