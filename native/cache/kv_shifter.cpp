#include "cache/kv_shifter.h"

#include <unordered_map>

#include "attention/kv_rows.h"
#include "cache/page_view.h"

namespace pagewise {

KvShifter::Work KvShifter::workFor(int group) const {
  const int firstNeeded = core_.model.groups()[group].firstNeeded(move_.end());
  const int first = std::max(move_.to, firstNeeded);
  return {
      .firstToken = first,
      .firstKept = firstNeeded / kPageTokens,
      .endKept = firstNeeded < move_.to ? pagesFor(move_.to) : 0,
      .firstRead = (first - move_.to + move_.from) / kPageTokens,
      .endRead = pagesFor(move_.from + move_.count),
      .firstMade = first / kPageTokens,
      .endMade = pagesFor(move_.end()),
  };
}

int KvShifter::neededAfter(const Work& work, int made) const {
  return made + 1 == work.endMade ? work.endRead
                                  : ((made + 1) * kPageTokens - move_.to + move_.from) / kPageTokens;
}

// Goes through the same releases and allocations as `run`, and only counts.
size_t KvShifter::bytesNeeded() const {
  int64_t growth = 0;
  int64_t peak = 0;
  std::vector<std::unordered_map<PageId, uint32_t>> released(target_.size());
  const auto release = [&](int group, const PageTable& table, int first, int end) {
    const PagePool& pool = core_.pools[group];
    for (int index = std::max(first, table.first()); index < std::min(end, table.end()); ++index) {
      const PageId page = table.at(index);
      if (++released[group][page] == pool[page].live) growth -= static_cast<int64_t>(pool.pageBytes());
    }
  };
  const int groups = core_.model.tokenGroups();
  for (int group = 0; group < groups; ++group) {
    const Work work = workFor(group);
    release(group, target_[group], 0, std::min(work.firstKept, work.endKept));
    release(group, target_[group], work.endKept, INT_MAX);
    release(group, source_[group], 0, work.firstRead);
  }
  for (int group = 0; group < groups; ++group) {
    const Work work = workFor(group);
    release(group, target_[group], work.firstMade, work.endKept);
    for (int made = work.firstMade, read = work.firstRead; made < work.endMade; ++made) {
      const int needed = neededAfter(work, made);
      release(group, source_[group], std::exchange(read, needed), needed);
      growth += static_cast<int64_t>(core_.pools[group].pageBytes());
      peak = std::max(peak, growth);
    }
  }
  return peak;
}

void KvShifter::run() {
  for (int group = 0; group < core_.model.tokenGroups(); ++group) {
    const Work work = workFor(group);
    target_[group].cutAt(work.endKept);
    target_[group].releaseBefore(work.firstKept);
    source_[group].releaseBefore(work.firstRead);
  }
  for (int group = 0; group < core_.model.tokenGroups(); ++group) moveGroup(group);
}

void KvShifter::moveGroup(int group) {
  const Work work = workFor(group);
  const Model& model = core_.model;
  const std::vector<int>& layers = model.groups()[group].layers;
  PagePool& pool = core_.pools[group];
  PageTable& target = target_[group];
  PageTable& source = source_[group];
  std::vector<RopeShift> shifts;
  shifts.reserve(layers.size());
  for (const int layer : layers) shifts.emplace_back(model.attention(layer), move_.to - move_.from);

  for (int made = work.firstMade; made < work.endMade; ++made) {
    const int start = made * kPageTokens;
    const int first = std::max(start, work.firstToken);
    const int end = std::min(start + kPageTokens, move_.end());
    int firstSlot = first - start;
    // A page is put together here, so that the ones it was made from can be released before it needs room.
    PageView draft = made < work.endKept ? PageView(pool, target.at(made)) : PageView(pool);
    if (made < work.endKept) {
      draft.detach();
      firstSlot = pool[target.at(made)].from;
      target.cutAt(made);
    }
    const int distance = move_.from - move_.to;
    const int firstRead = (first + distance) / kPageTokens;
    std::vector<PageView> sources;
    for (int index = firstRead; first < end && index < pagesFor(end + distance); ++index)
      sources.emplace_back(pool, source.at(index));
    core_.workers.forEach(layers.size(), [&](size_t i) {
      const ModelLayer& layer = model.layers()[layers[i]];
      for (int position = first; position < end; ++position) {
        const int from = position + distance;
        moveRow(model.attention(layers[i]), shifts[i], sources[from / kPageTokens - firstRead].of(layer),
                from % kPageTokens, draft.of(layer), position - start);
      }
    });
    const PageId read = source.at(source.first());
    source.releaseBefore(neededAfter(work, made));
    if (move_.consumes) core_.evictor.makeRoomFrom(group, read);
    core_.evictor.makeRoom(pool.pageBytes());
    const PageId page = core_.pools.allocate(group);
    target.set(made, page);
    pool.setSlots(page, firstSlot, end - start);
    draft.saveAs(page);
  }
}

}  // namespace pagewise
