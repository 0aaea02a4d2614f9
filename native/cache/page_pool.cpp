#include "cache/page_pool.h"

#include <algorithm>

#include "error.h"

namespace pagewise {
namespace {

// Lets a huge maxBytes stand for no limit.
constexpr size_t kMostReservedBytes = size_t{1} << 40;

}  // namespace

PagePool::PagePool(const Group& group, Budget& budget)
    : budget_(budget), isWindow_(group.storage == Storage::kWindow), pageBytes_(group.pageBytes) {
  size_t allStrides = 0;
  for (const PageSection& section : group.sections) {
    const size_t stride =
        group.storage == Storage::kState ? section.bytes : section.backend->pageStride(section.bytes);
    sections_.push_back({section, stride, nullptr, nullptr});
    allStrides += stride;
  }
  capacity_ = std::min(
      {budget.maxBytes / pageBytes_, kMostReservedBytes / std::max<size_t>(1, allStrides), size_t{kNoPage}});
  for (Section& section : sections_) {
    section.memory = section.backend->reserve(capacity_ * section.stride);
    section.base = section.memory->data();
  }
}

template <class Change>
void PagePool::change(PageId id, Change apply) {
  Page& page = pages_[id];
  const Page before = page;
  apply(page);
  if ((before.live > 0) != (page.live > 0)) {
    page.live > 0 ? budget_.liveBytes += pageBytes_ : budget_.liveBytes -= pageBytes_;
  }
  if (isSpare(before) && !isSpare(page)) {
    (page.older == kNoPage ? oldestSpare_ : pages_[page.older].newer) = page.newer;
    (page.newer == kNoPage ? newestSpare_ : pages_[page.newer].older) = page.older;
  } else if (!isSpare(before) && isSpare(page)) {
    page.older = newestSpare_;
    page.newer = kNoPage;
    (newestSpare_ == kNoPage ? oldestSpare_ : pages_[newestSpare_].newer) = id;
    newestSpare_ = id;
  }
  if (!page.used()) {
    budget_.usedBytes -= pageBytes_;
    warm_.push_back(id);
  }
}

void PagePool::retain(PageId id, Hold hold) {
  change(id, [&](Page& page) { ++(hold == Hold::kLive ? page.live : page.kept); });
}

void PagePool::release(PageId id, Hold hold) {
  change(id, [&](Page& page) { --(hold == Hold::kLive ? page.live : page.kept); });
}

void PagePool::setNode(PageId id, Node* node) {
  change(id, [&](Page& page) { page.node = node; });
}

void PagePool::setSlots(PageId id, int from, int filled) {
  pages_[id].from = static_cast<uint8_t>(from);
  setFilled(id, filled);
}

PageId PagePool::take() {
  if (warm_.empty() && cold_.empty()) {
    if (pages_.size() == capacity_)
      fail(ErrorCode::kOutOfMemory, "a pool cannot hold over ", capacity_, " pages");
    // Releasing a page must never need memory.
    for (std::vector<PageId>* free : {&warm_, &cold_}) {
      if (free->capacity() <= pages_.size()) free->reserve(2 * pages_.size() + 64);
    }
    pages_.emplace_back();
    cold_.push_back(static_cast<PageId>(pages_.size() - 1));
  }
  if (warm_.empty()) holdMemory(cold_.back());
  std::vector<PageId>& free = warm_.empty() ? cold_ : warm_;
  const PageId id = free.back();
  free.pop_back();
  pages_[id] = {};
  budget_.usedBytes += pageBytes_;
  budget_.peakBytes = std::max(budget_.peakBytes, budget_.usedBytes);
  return id;
}

void PagePool::holdMemory(PageId id) {
  size_t held = 0;
  try {
    for (; held < sections_.size(); ++held)
      sections_[held].memory->hold(id * sections_[held].stride, sections_[held].stride);
  } catch (...) {
    for (const Section& section : std::span(sections_).first(held))
      section.memory->release(id * section.stride, section.stride);
    throw;
  }
  budget_.residentBytes += pageBytes_;
}

PageId PagePool::coolOne() {
  const PageId id = warm_.back();
  warm_.pop_back();
  cold_.push_back(id);
  for (const Section& section : sections_) section.memory->release(id * section.stride, section.stride);
  budget_.residentBytes -= pageBytes_;
  return id;
}

void PagePool::discardMemory(size_t firstPage, size_t endPage) {
  for (const Section& section : sections_)
    section.memory->discard(firstPage * section.stride, (endPage - firstPage) * section.stride);
}

bool PagePool::discardOne() {
  if (warm_.empty()) return false;
  const size_t id = coolOne();
  discardMemory(id, id + 1);
  return true;
}

void PagePool::discardFree() {
  while (!warm_.empty()) coolOne();
  std::ranges::sort(cold_, std::greater<>());
  // Pages may be smaller than the system's, so neighbours are discarded together.
  for (size_t begin = 0, end = 0; end < pages_.size(); begin = ++end) {
    while (end < pages_.size() && !pages_[end].used()) ++end;
    discardMemory(begin, end);
  }
}

Pools::Pools(const Model& model, size_t maxBytes) : budget_{maxBytes} {
  pools_.reserve(model.groups().size());
  for (const Group& group : model.groups()) pools_.emplace_back(group, budget_);
}

PageId Pools::allocate(int group) {
  const PageId id = pools_[group].take();
  // The budget is for the memory that the process holds, so free pages of other pools count too.
  for (PagePool& pool : pools_) {
    while (budget_.residentBytes > budget_.maxBytes && pool.discardOne()) {
    }
  }
  return id;
}

void Pools::discardFree() {
  for (PagePool& pool : pools_) pool.discardFree();
}

}  // namespace pagewise
