#include "cache/reservation.h"

#include <set>

#include "cache/page_view.h"

namespace pagewise {

Reservation::Reservation(Store& store, const std::vector<Row>& rows) : store_(store) {
  std::set<const Page*> appendedTo;
  rows_.reserve(rows.size());
  for (const Row& row : rows) {
    Claim& claim = rows_.emplace_back(Claim{row});
    const int slot = row.length % kPageTokens;
    for (int group = 0; group < store.model.tokenGroups(); ++group) {
      const PagePool& pool = store.pools[group];
      bytesNeeded_ += (pagesFor(row.length + row.count) - pagesFor(row.length)) * pool.pageBytes();
      if (slot == 0) continue;
      const Page& page = pool[(*row.pages)[group].at(row.length / kPageTokens)];
      // Others read only the slots that are filled, so the first to come may write the next ones.
      const bool isNext = page.filled == slot && (page.live == 1 || appendedTo.insert(&page).second);
      if (isNext || (page.live == 1 && page.kept == 0 && page.node == nullptr)) {
        claim.tails[group] = Tail::kAppend;
      } else if (page.live == 1) {
        claim.tails[group] = Tail::kCopyIfRoom;
      } else {
        claim.tails[group] = Tail::kCopy;
        bytesNeeded_ += pool.pageBytes();
      }
    }
    if (store.model.hasState()) bytesNeeded_ += store.pools[store.model.stateGroup()].pageBytes();
  }
}

void Reservation::take() {
  const Model& model = store_.model;
  size_t bytes = bytesNeeded_;
  for (Claim& claim : rows_) {
    for (int group = 0; group < model.tokenGroups(); ++group) {
      if (claim.tails[group] != Tail::kCopyIfRoom) continue;
      const size_t pageBytes = store_.pools[group].pageBytes();
      const bool copies = store_.evictor.canMakeRoom(bytes + pageBytes);
      claim.tails[group] = copies ? Tail::kCopy : Tail::kAppend;
      if (copies) bytes += pageBytes;
      if (!copies) store_.tree.disown(group, (*claim.pages)[group].at(claim.length / kPageTokens));
    }
  }
  store_.evictor.makeRoom(bytes);
  for (Claim& claim : rows_) {
    claim.extra = emptyHoldings(store_.pools);
    claim.taken = true;
    for (int group = 0; group < model.tokenGroups(); ++group) takePages(claim, group);
    if (!model.hasState()) continue;
    claim.pages->back().reserve(1);
    claim.extra.back().set(0, store_.pools.allocate(model.stateGroup()));
  }
}

void Reservation::takePages(Claim& claim, int group) {
  PagePool& pool = store_.pools[group];
  PageTable& table = (*claim.pages)[group];
  const int first = claim.length / kPageTokens;
  const int end = claim.length + claim.count;
  table.reserve(pagesFor(end));
  if (claim.tails[group] == Tail::kCopy) {
    const PageId original = table.at(first);
    claim.extra[group].set(0, original);
    table.set(first, store_.pools.allocate(group));
    copyPage(pool, original, table.at(first));
    pool.setSlots(table.at(first), pool[original].from, 0);
  }
  for (int index = first; index < pagesFor(end); ++index) {
    if (index == table.end() || table.end() == table.first()) table.set(index, store_.pools.allocate(group));
    pool.setFilled(table.at(index), std::min(kPageTokens, end - index * kPageTokens));
  }
}

void Reservation::settle(size_t row, int count) {
  Claim& claim = rows_[row];
  if (!std::exchange(claim.taken, false)) return;
  const int length = claim.length + count;
  for (int group = 0; group < store_.model.tokenGroups(); ++group) {
    PageTable& table = (*claim.pages)[group];
    table.cutAt(pagesFor(length));
    if (length % kPageTokens == 0) continue;
    const int last = length / kPageTokens;
    if (count > 0 || claim.tails[group] == Tail::kAppend) {
      store_.pools[group].setFilled(table.at(last), length % kPageTokens);
    } else if (claim.extra[group].at(0) != kNoPage) {
      table.set(last, claim.extra[group].at(0));
    }
  }
  if (store_.model.hasState() && count > 0) claim.pages->back().set(0, nextState(row));
  claim.extra.clear();
}

}  // namespace pagewise
