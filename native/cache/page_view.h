#pragma once

#include "cache/page_pool.h"

namespace pagewise {

// A page as the CPU can read and write it. Its part on the GPU, if it has one, is a copy.
class PageView {
 public:
  PageView(const PagePool& pool, PageId id);
  // A page of zeros that is in no pool yet.
  explicit PageView(const PagePool& pool);

  std::byte* of(const ModelLayer& layer) {
    return (layer.onGpu() ? gpuPart_.data() : hostPart_) + layer.offset;
  }

  // Makes it a copy that outlives the page.
  void detach();
  // Writes it to a page that nothing else uses: its own, or any if it is detached.
  void saveAs(PageId id) const;

 private:
  const PagePool& pool_;
  std::vector<std::byte> hostCopy_;
  std::vector<std::byte> gpuPart_;
  std::byte* hostPart_;
};

void copyPage(const PagePool& pool, PageId from, PageId to);
bool haveSameBytes(const PagePool& pool, PageId a, PageId b);

}  // namespace pagewise
