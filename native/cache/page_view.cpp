#include "cache/page_view.h"

#include <algorithm>
#include <cstring>

#include "error.h"

namespace pagewise {

PageView::PageView(const PagePool& pool, PageId id) : pool_(pool) {
  for (const PagePool::Part& part : pool.parts()) {
    Part& own = parts_.emplace_back();
    own.data = part.backend->toHost(part.of(id), own.copy);
  }
}

PageView::PageView(const PagePool& pool) : pool_(pool) {
  for (const PagePool::Part& part : pool.parts()) {
    Part& own = parts_.emplace_back();
    own.copy.resize(part.bytes);
    own.data = own.copy.data();
  }
}

void PageView::detach() {
  for (size_t i = 0; i < parts_.size(); ++i) {
    Part& own = parts_[i];
    if (own.copy.empty()) own.copy.assign(own.data, own.data + pool_.parts()[i].bytes);
    own.data = own.copy.data();
  }
}

void PageView::saveAs(PageId id) const {
  for (size_t i = 0; i < parts_.size(); ++i) {
    const PagePool::Part& part = pool_.parts()[i];
    part.backend->fromHost(part.of(id).data(), {parts_[i].data, part.bytes});
  }
}

void copyPage(const PagePool& pool, PageId from, PageId to) {
  for (const PagePool::Part& part : pool.parts())
    part.backend->copy(part.of(to).data(), part.of(from).data(), part.bytes);
}

bool haveSameBytes(const PagePool& pool, PageId a, PageId b) {
  const auto isSame = [&](const PagePool::Part& part) {
    std::vector<std::byte> copies[2];
    return std::memcmp(part.backend->toHost(part.of(a), copies[0]),
                       part.backend->toHost(part.of(b), copies[1]), part.bytes) == 0;
  };
  // If a device fails, the pages count as different: keeping both is always right.
  bool same = false;
  ignoringFailure([&] { same = std::ranges::all_of(pool.parts(), isSame); });
  return same;
}

}  // namespace pagewise
