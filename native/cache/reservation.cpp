#include "cache/reservation.h"

#include "cache/page_view.h"

namespace pagewise {

bool Reservation::add(const Row& row, size_t mostBytes) {
  const Model& model = core_.model;
  Claim claim{row};
  size_t bytes = bytesNeeded_ + (model.hasState() ? core_.pools[model.stateGroup()].pageBytes() : 0);
  const int slot = row.length % kPageTokens;
  const auto lastPage = [&](int group) -> const Page& {
    return core_.pools[group][(*row.pages)[group].at(row.length / kPageTokens)];
  };
  for (int group = 0; group < model.tokenGroups(); ++group) {
    const size_t pageBytes = core_.pools[group].pageBytes();
    bytes += (pagesFor(row.length + row.count) - pagesFor(row.length)) * pageBytes;
    if (slot == 0) continue;
    const Page& page = lastPage(group);
    // Other holders read only the filled slots, so the first sequence to append may write in place.
    const bool isNext = page.filled == slot && !appendedTo_.contains(&page);
    if (isNext || (page.live == 1 && page.kept == 0 && page.node == nullptr)) {
      claim.tails[group] = Tail::kAppend;
    } else if (page.live == 1) {
      claim.tails[group] = Tail::kCopyIfRoom;
    } else {
      claim.tails[group] = Tail::kCopy;
      bytes += pageBytes;
    }
  }
  if (bytes > mostBytes) return false;
  for (int group = 0; group < model.tokenGroups(); ++group) {
    if (claim.tails[group] == Tail::kAppend && lastPage(group).live > 1) appendedTo_.insert(&lastPage(group));
  }
  rows_.push_back(std::move(claim));
  bytesNeeded_ = bytes;
  return true;
}

void Reservation::take() {
  const Model& model = core_.model;
  size_t bytes = bytesNeeded_;
  for (Claim& claim : rows_) {
    for (int group = 0; group < model.tokenGroups(); ++group) {
      if (claim.tails[group] != Tail::kCopyIfRoom) continue;
      const size_t pageBytes = core_.pools[group].pageBytes();
      const bool copies = core_.evictor.canMakeRoom(bytes + pageBytes);
      claim.tails[group] = copies ? Tail::kCopy : Tail::kAppend;
      if (copies) bytes += pageBytes;
      if (!copies) core_.tree.dropReferencesTo(group, (*claim.pages)[group].at(claim.length / kPageTokens));
    }
  }
  core_.evictor.makeRoom(bytes);
  for (Claim& claim : rows_) {
    claim.extra = emptyPageTables(core_.pools);
    claim.taken = true;
    for (int group = 0; group < model.tokenGroups(); ++group) takePages(claim, group);
    if (!model.hasState()) continue;
    claim.pages->back().reserve(1);
    claim.extra.back().set(0, core_.pools.allocate(model.stateGroup()));
  }
}

void Reservation::takePages(Claim& claim, int group) {
  PagePool& pool = core_.pools[group];
  PageTable& table = (*claim.pages)[group];
  const int first = claim.length / kPageTokens;
  const int end = claim.length + claim.count;
  table.reserve(pagesFor(end));
  if (claim.tails[group] == Tail::kCopy) {
    const PageId original = table.at(first);
    claim.extra[group].set(0, original);
    table.set(first, core_.pools.allocate(group));
    copyPage(pool, original, table.at(first));
    pool.setSlots(table.at(first), pool[original].from, 0);
  }
  for (int index = first; index < pagesFor(end); ++index) {
    if (index == table.end() || table.end() == table.first()) table.set(index, core_.pools.allocate(group));
    pool.setFilled(table.at(index), std::min(kPageTokens, end - index * kPageTokens));
  }
}

void Reservation::settle(size_t row, int count) {
  Claim& claim = rows_[row];
  if (!std::exchange(claim.taken, false)) return;
  const int length = claim.length + count;
  for (int group = 0; group < core_.model.tokenGroups(); ++group) {
    PageTable& table = (*claim.pages)[group];
    table.cutAt(pagesFor(length));
    if (length % kPageTokens == 0) continue;
    const int last = length / kPageTokens;
    if (count > 0 || claim.tails[group] == Tail::kAppend) {
      core_.pools[group].setFilled(table.at(last), length % kPageTokens);
    } else if (claim.extra[group].at(0) != kNoPage) {
      table.set(last, claim.extra[group].at(0));
    }
  }
  if (core_.model.hasState() && count > 0) claim.pages->back().set(0, nextState(row));
  claim.extra.clear();
}

}  // namespace pagewise
