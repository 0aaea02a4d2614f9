#include "cache/page_view.h"

#include <algorithm>
#include <cstring>

#include "error.h"

namespace pagewise {

PageView::PageView(const PagePool& pool, PageId id) : pool_(pool) {
  for (const PagePool::Section& section : pool.sections()) {
    Section& own = sections_.emplace_back();
    own.data = section.backend->toHost(section.of(id), own.copy);
  }
}

PageView::PageView(const PagePool& pool) : pool_(pool) {
  for (const PagePool::Section& section : pool.sections()) {
    Section& own = sections_.emplace_back();
    own.copy.resize(section.bytes);
    own.data = own.copy.data();
  }
}

void PageView::detach() {
  for (size_t i = 0; i < sections_.size(); ++i) {
    Section& own = sections_[i];
    if (own.copy.empty()) own.copy.assign(own.data, own.data + pool_.sections()[i].bytes);
    own.data = own.copy.data();
  }
}

void PageView::saveAs(PageId id) const {
  for (size_t i = 0; i < sections_.size(); ++i) {
    const PagePool::Section& section = pool_.sections()[i];
    section.backend->fromHost(section.of(id).data(), {sections_[i].data, section.bytes});
  }
}

void copyPage(const PagePool& pool, PageId from, PageId to) {
  for (const PagePool::Section& section : pool.sections())
    section.backend->copy(section.of(to).data(), section.of(from).data(), section.bytes);
}

bool haveSameBytes(const PagePool& pool, PageId a, PageId b) {
  const auto isSame = [&](const PagePool::Section& section) {
    std::vector<std::byte> copies[2];
    return std::memcmp(section.backend->toHost(section.of(a), copies[0]),
                       section.backend->toHost(section.of(b), copies[1]), section.bytes) == 0;
  };
  // If a device fails, the pages count as different: keeping both is always right.
  bool same = false;
  ignoringFailure([&] { same = std::ranges::all_of(pool.sections(), isSame); });
  return same;
}

}  // namespace pagewise
