#include "cache/page_view.h"

#include <cstring>

#include "cuda/queue.h"
#include "error.h"

namespace pagewise {
namespace {

std::vector<std::byte> downloadPart(const PagePool& pool, PageId id) {
  std::vector<std::byte> part(pool.gpuBytes());
  if (!part.empty()) cuda::Queue().download(part, pool.gpuData(id));
  return part;
}

}  // namespace

PageView::PageView(const PagePool& pool, PageId id)
    : pool_(pool), gpuPart_(downloadPart(pool, id)), hostPart_(pool.data(id)) {}

PageView::PageView(const PagePool& pool)
    : pool_(pool), hostCopy_(pool.hostBytes()), gpuPart_(pool.gpuBytes()), hostPart_(hostCopy_.data()) {}

void PageView::detach() {
  hostCopy_.assign(hostPart_, hostPart_ + pool_.hostBytes());
  hostPart_ = hostCopy_.data();
}

void PageView::saveAs(PageId id) const {
  std::ranges::copy(hostCopy_, pool_.data(id));
  if (gpuPart_.empty()) return;
  cuda::Queue queue;
  queue.upload(pool_.gpuData(id), gpuPart_);
  queue.finish();
}

void copyPage(const PagePool& pool, PageId from, PageId to) {
  std::memcpy(pool.data(to), pool.data(from), pool.hostBytes());
  if (pool.gpuBytes() == 0) return;
  cuda::Queue queue;
  queue.copy(pool.gpuData(to), pool.gpuData(from), pool.gpuBytes());
  queue.finish();
}

bool haveSameBytes(const PagePool& pool, PageId a, PageId b) {
  if (std::memcmp(pool.data(a), pool.data(b), pool.hostBytes()) != 0) return false;
  // Keeping both pages is always right.
  bool same = false;
  ignoringFailure([&] { same = downloadPart(pool, a) == downloadPart(pool, b); });
  return same;
}

}  // namespace pagewise
