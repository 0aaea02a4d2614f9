#include "attention/plan.h"

#include <algorithm>
#include <functional>
#include <numeric>

namespace pagewise {
namespace {

// Multiply-adds that take about as long as handing work to a thread that is awake.
constexpr double kWorkPerThread = 100'000;
// A run of up to this many rows gains from sharing a tile with other runs on the same prefix.
constexpr int kMostSharingRows = 48;
// When tiles are cut along the keys, one tile takes at most this share of the keys that fall to a thread.
constexpr double kMergedShare = 0.75;
constexpr double kMostTaper = 0.5;

// Tokens that read one range of keys through one page table.
struct Band {
  const Run* run;
  int firstToken;
  int tokens;
  cpu::KeyRange keys;
  int firstPart;
  bool shared;
};

struct TileSize {
  int heads;
  int rows;
  int segments;
  double taper = 0;  // a tile takes this share of the segments that are left, if that is more
};

class Planner {
 public:
  Planner(const Layer& layer, bool causal, const PlanLimits& limits)
      : layer_(layer), limits_(limits), segments_(layer.segments()), causal_(causal) {}

  Plan plan(std::span<const Run> runs) {
    const std::vector<Placed> order = orderRuns(runs);
    double work = 0;
    size_t tokens = 0;
    for (const Placed& placed : order) {
      work += workOf(placed.run->count, keysOf(*placed.run)) * layer_.kv.kvHeads;
      tokens += placed.run->count;
    }
    plan_.tokens.reserve(tokens);
    plan_.threads = threadsFor(work);
    if (plan_.threads > 1) plan_.tiles.reserve(size_t{1} * plan_.threads * limits_.tilesPerThread);
    grain_ =
        plan_.threads == 1 ? work : std::max(kWorkPerThread, work / (plan_.threads * limits_.tilesPerThread));

    for (size_t first = 0; first < order.size();) {
      const Sharing sharing = bestSharing(std::span(order).subspan(first));
      addRuns(std::span(order).subspan(first, sharing.runs), sharing.keys);
      first += sharing.runs;
    }
    return std::move(plan_);
  }

 private:
  struct Placed {
    const Run* run;
    int firstIndex;
  };

  struct Sharing {
    size_t runs;
    int keys;
  };

  int threadsFor(double work) const {
    return static_cast<int>(std::clamp(work / kWorkPerThread, 1.0, static_cast<double>(limits_.threads)));
  }

  // The multiply-adds of these tokens against these keys, for one KV head.
  double workOf(int tokens, cpu::KeyRange keys) const {
    return 1.0 * tokens * layer_.groupSize() * (keys.end - keys.begin) *
           (layer_.kv.keyDim + layer_.kv.valueDim);
  }

  cpu::KeyRange keysOf(const Run& run) const {
    return {segments_.startOf(layer_.firstVisible(run.start)), run.end()};
  }

  // Runs on the same pages see the same keys only if the layer has no window, chunks or selection.
  bool mayShare(const Run& run) const {
    return layer_.reach() == 0 && !layer_.isSparse() &&
           int64_t{run.count} * layer_.groupSize() <= kMostSharingRows;
  }

  // Long runs first, so that short tiles fill the gaps at the end; then runs on the same pages side by side.
  std::vector<Placed> orderRuns(std::span<const Run> runs) const {
    std::vector<Placed> order;
    order.reserve(runs.size());
    int index = 0;
    for (const Run& run : runs) {
      if (run.count > 0) order.push_back({&run, index});
      index += run.count;
    }
    std::ranges::sort(order, [&](const Placed& left, const Placed& right) {
      const Run& a = *left.run;
      const Run& b = *right.run;
      if (mayShare(a) != mayShare(b)) return mayShare(b);
      if (!mayShare(a)) return workOf(a.count, keysOf(a)) > workOf(b.count, keysOf(b));
      return std::ranges::lexicographical_compare(pastPages(a), pastPages(b));
    });
    return order;
  }

  static std::span<const PageId> pastPages(const Run& run) {
    return {run.pages, run.pages + std::max(0, run.start) / kPageTokens};
  }

  // How many of the leading runs to take together, to save the most reads of keys.
  Sharing bestSharing(std::span<const Placed> order) const {
    Sharing best{1, 0};
    if (!mayShare(*order[0].run)) return best;
    std::span<const PageId> common = pastPages(*order[0].run);
    for (size_t count = 2; count <= order.size(); ++count) {
      common = {common.begin(), std::ranges::mismatch(common, pastPages(*order[count - 1].run)).in1};
      const int keys = segments_.startOf(static_cast<int>(common.size()) * kPageTokens);
      if (keys == 0) break;
      if ((count - 1) * keys >= (best.runs - 1) * best.keys) best = {count, keys};
    }
    return best;
  }

  void addRuns(std::span<const Placed> runs, int sharedKeys) {
    Band shared{runs[0].run, static_cast<int>(plan_.tokens.size()), 0, {0, sharedKeys}, 0, true};
    for (const Placed& placed : runs) shared.tokens += placed.run->count;
    const int sharedParts = sharedKeys == 0 ? 0 : addBand(shared);

    for (const Placed& placed : runs) {
      const Run& run = *placed.run;
      Band own{&run, static_cast<int>(plan_.tokens.size()), run.count, keysOf(run), sharedParts, false};
      if (sharedKeys > 0) own.keys.begin = sharedKeys;
      addTokens(placed, sharedParts + addBand(own));
    }
  }

  void addTokens(const Placed& placed, int parts) {
    const Run& run = *placed.run;
    auto span = layer_.bidirectionalMedia ? run.media.begin() : run.media.end();
    for (int position = run.start; position < run.end(); ++position) {
      while (span != run.media.end() && span->end <= position) ++span;
      int end = causal_ ? position + 1 : run.end();
      if (span != run.media.end() && span->begin <= position) end = std::min(span->end, run.end());
      plan_.tokens.push_back({placed.firstIndex + position - run.start,
                              {layer_.firstVisible(position), end},
                              plan_.parts,
                              parts});
      plan_.parts += parts;
    }
  }

  // Cuts the band into tiles. Returns how many partial results those leave for each of its tokens.
  int addBand(const Band& band) {
    const int64_t rows = int64_t{band.tokens} * layer_.groupSize();
    const double rowWork = workOf(1, band.keys) / layer_.groupSize();
    // To get enough tiles, first give each fewer rows. Cutting along the keys comes second, since it needs
    // memory for partial results. Sequences that fit one tile stay in it, since they were put there to read
    // their keys once.
    const int leastRows = band.shared && rows <= limits_.mostRows ? limits_.mostRows : limits_.leastRows;
    const bool isTall = limits_.tallRows > 0 && rows > cpu::kTileRows;
    const double byGrain = 2 * grain_ / rowWork;
    const double wantedRows =
        std::clamp<double>(isTall ? std::clamp<double>(limits_.tallRows, byGrain, 2 * byGrain) : byGrain,
                           leastRows, limits_.mostRows);
    const int tileRows = static_cast<int>(
        std::min<int64_t>(rows, int64_t{limits_.rowStep} * static_cast<int>(wantedRows / limits_.rowStep)));
    const int segments = segments_.countIn(band.keys.begin, band.keys.end);
    const int heads = headsFor(rows, rowWork * tileRows / segments);
    const double pieces = rowWork * tileRows * heads / grain_;

    if (segments == 1 || pieces <= (isTall ? 4 : rows > leastRows ? 2 : 1)) {
      std::vector<Tile>& list = band.firstPart > 0 ? plan_.laterTiles : plan_.tiles;
      addTiles(list, band, band.shared ? TileKind::kPrefix : TileKind::kFinish, {heads, tileRows, segments});
      return band.shared ? 1 : 0;
    }
    const int parts =
        addSplitTiles(band, {heads, tileRows, std::max(1, static_cast<int>(segments / pieces))});
    if (!band.shared) {
      Band rest = band;
      rest.keys = {0, 0};
      if (plan_.laterTiles.empty()) plan_.laterTiles.reserve(layer_.kv.kvHeads);
      addTiles(plan_.laterTiles, rest, TileKind::kFinish, {1, tileRows, 1});
    }
    return parts;
  }

  // Every partial result must be written out and read back, so one tile takes the leading segments and merges
  // them itself. The other segments make ever smaller tiles, which let the threads finish together.
  int addSplitTiles(Band band, TileSize size) {
    const int64_t rows = int64_t{band.tokens} * layer_.groupSize();
    const int64_t tiles = ((rows - 1) / size.rows + 1) * ((layer_.kv.kvHeads - 1) / size.heads + 1);
    const int64_t rounds = (tiles - 1) / plan_.threads + 1;
    const double share =
        kMergedShare * static_cast<double>(tiles) / static_cast<double>(rounds * plan_.threads);
    const int segments = segments_.countIn(band.keys.begin, band.keys.end);
    const int cut =
        segments_.startOf(band.keys.begin + static_cast<int>(share * (band.keys.end - band.keys.begin)));
    const int merged = segments_.countIn(band.keys.begin, cut);
    if (band.firstPart > 0 || merged <= size.segments) {
      addTiles(plan_.tiles, band, TileKind::kSegments, size);
      return segments;
    }
    Band leading = band;
    leading.keys.end = band.keys.begin = cut;
    band.firstPart = 1;
    addTiles(plan_.tiles, leading, TileKind::kPrefix, {size.heads, size.rows, merged});
    const double taper = limits_.tapers ? std::min(share, kMostTaper) : 0;
    addTiles(plan_.tiles, band, TileKind::kSegments, {size.heads, size.rows, (size.segments + 1) / 2, taper});
    return 1 + segments - merged;
  }

  // `segmentWork` is that of one head.
  int headsFor(int64_t rows, double segmentWork) const {
    if (rows > cpu::kStreamingRows) return 1;
    const auto wanted = static_cast<int>((limits_.runBytes - 1) / layer_.kv.headBytes() + 1);
    const int most = std::min({wanted, layer_.kv.kvHeads, cpu::kTileRows / static_cast<int>(rows)});
    return static_cast<int>(std::clamp<double>(grain_ / segmentWork, 1, most));
  }

  void addTiles(std::vector<Tile>& list, const Band& band, TileKind kind, TileSize size) const {
    const int64_t firstRow = int64_t{band.firstToken} * layer_.groupSize();
    const int64_t rows = int64_t{band.tokens} * layer_.groupSize();
    for (int kvHead = 0; kvHead < layer_.kv.kvHeads; kvHead += size.heads) {
      const Span heads{kvHead, std::min(layer_.kv.kvHeads, kvHead + size.heads)};
      cpu::KeyRange keys{band.keys.begin, band.keys.begin};
      int part = band.firstPart;
      do {
        keys.begin = keys.end;
        const int left = size.taper == 0 ? 0 : segments_.countIn(keys.begin, band.keys.end);
        const int segments = std::max(size.segments, static_cast<int>(size.taper * left));
        for (int i = 0; i < segments; ++i) keys.end = std::min(band.keys.end, segments_.endOf(keys.end));
        // Later rows see more keys, so they go first.
        for (int64_t row = (rows - 1) / size.rows * size.rows; row >= 0; row -= size.rows) {
          const int count = static_cast<int>(std::min<int64_t>(size.rows, rows - row));
          list.push_back({kind, heads, firstRow + row, count, band.run->pages, band.run->end(), keys, part,
                          keys.end > band.run->start});
        }
        part += segments;
      } while (keys.end < band.keys.end);
    }
  }

  const Layer& layer_;
  PlanLimits limits_;
  Segments segments_;
  bool causal_;
  double grain_ = 0;
  Plan plan_;
};

}  // namespace

Plan makePlan(const Layer& layer, std::span<const Run> runs, bool causal, const PlanLimits& limits) {
  return Planner(layer, causal, limits).plan(runs);
}

}  // namespace pagewise
