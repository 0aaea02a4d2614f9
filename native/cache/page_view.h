#pragma once

#include "cache/page_pool.h"

namespace pagewise {

// A page as the CPU can read and write it. Any section of it that is on another device is a copy.
class PageView {
 public:
  PageView(const PagePool& pool, PageId id);
  // A page of zeros that is in no pool yet.
  explicit PageView(const PagePool& pool);
  PageView(PageView&&) = default;

  std::byte* of(const ModelLayer& layer) { return sections_[layer.section].data + layer.offset; }

  // Makes it a copy that outlives the page.
  void detach();
  // Writes it to a page that nothing else uses: its own, or any if it is detached.
  void saveAs(PageId id) const;

 private:
  struct Section {
    std::vector<std::byte> copy;
    std::byte* data = nullptr;  // in the page, or in `copy`
  };

  const PagePool& pool_;
  std::vector<Section> sections_;
};

void copyPage(const PagePool& pool, PageId from, PageId to);
bool haveSameBytes(const PagePool& pool, PageId a, PageId b);

}  // namespace pagewise
