// Pages, who holds them, and the one budget that they share.
#pragma once

#include <memory>
#include <vector>

#include "cache/model.h"

namespace pagewise {

struct Node;

// A live page is in use by a sequence or a step, and cannot be evicted. A kept one is only held by a
// checkpoint, which can be.
enum class Hold : uint8_t { kLive, kKept };

struct Page {
  Node* node = nullptr;  // the prefix tree's reference
  uint32_t live = 0;
  uint32_t kept = 0;
  PageId older = kNoPage;  // neighbours among the spare pages
  PageId newer = kNoPage;
  // Slots [from, filled) are written or claimed, and never change while the page is shared.
  uint8_t from = 0;
  uint8_t filled = 0;

  bool used() const { return live > 0 || kept > 0 || node != nullptr; }
};

struct Budget {
  size_t maxBytes;
  size_t usedBytes = 0;
  size_t liveBytes = 0;
  size_t peakBytes = 0;
  size_t residentBytes = 0;  // used, or free but still in memory
};

// The pages of one group.
class PagePool {
 public:
  // One back end's section of every page. Its memory is held for the pages that are not cold.
  struct Section : PageSection {
    size_t stride;
    std::shared_ptr<PageMemory> memory;
    std::byte* base;

    std::span<std::byte> of(PageId id) const { return {base + id * stride, bytes}; }
  };

  PagePool(const Group& group, Budget& budget);

  size_t pageBytes() const { return pageBytes_; }
  const std::vector<Section>& sections() const { return sections_; }
  LayerPages layerPages(const ModelLayer& layer) const {
    return {sections_[layer.section].base + layer.offset, sections_[layer.section].stride};
  }

  const std::vector<Page>& pages() const { return pages_; }
  const Page& operator[](PageId id) const { return pages_[id]; }

  void retain(PageId id, Hold hold);
  void release(PageId id, Hold hold);
  void setNode(PageId id, Node* node);
  void setSlots(PageId id, int from, int filled);
  void setFilled(PageId id, int filled) { pages_[id].filled = static_cast<uint8_t>(filled); }

  // A spare page is a window's page that only the tree holds. Returns kNoPage if there is none.
  PageId oldestSpare() const { return oldestSpare_; }
  bool isSpare(const Page& page) const {
    return isWindow_ && page.live == 0 && page.kept == 0 && page.node != nullptr;
  }
  size_t freePages() const { return warm_.size() + cold_.size(); }

  // For Pools, which keeps the budget. A warm page is free but still in memory, and a cold one is not.
  PageId take();
  bool discardOne();
  void discardFree();

 private:
  template <class Change>
  void change(PageId id, Change apply);
  void holdMemory(PageId id);
  // Makes the last warm page cold. The caller then discards its memory.
  PageId coolOne();
  void discardMemory(size_t firstPage, size_t endPage);

  Budget& budget_;
  bool isWindow_;
  size_t pageBytes_;
  std::vector<Section> sections_;
  size_t capacity_;
  std::vector<Page> pages_;
  std::vector<PageId> warm_;  // free, and still in memory
  std::vector<PageId> cold_;
  PageId oldestSpare_ = kNoPage;
  PageId newestSpare_ = kNoPage;
};

// One pool for each of a model's groups.
class Pools {
 public:
  Pools(const Model& model, size_t maxBytes);
  Pools(const Pools&) = delete;
  Pools& operator=(const Pools&) = delete;

  PagePool& operator[](int group) { return pools_[group]; }
  const PagePool& operator[](int group) const { return pools_[group]; }
  int size() const { return static_cast<int>(pools_.size()); }
  const Budget& budget() const { return budget_; }

  // A page with stale contents, which the caller must retain at once. The caller has made room for it.
  PageId allocate(int group);

  // Gives the memory of all free pages back to the system.
  void discardFree();

 private:
  Budget budget_;
  std::vector<PagePool> pools_;
};

}  // namespace pagewise
