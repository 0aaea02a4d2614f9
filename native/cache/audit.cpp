// Walks the sequences, steps, checkpoints and nodes, and checks that their references add up to the counts
// that pages and nodes keep.
#include <set>

#include "cache/step.h"

namespace pagewise {
namespace {

template <class... Parts>
void require(bool holds, const Parts&... parts) {
  if (!holds) fail(ErrorCode::kAuditFailed, "the audit failed: ", parts...);
}

class Audit {
 public:
  explicit Audit(const CacheCore& core) : core_(core) {
    for (int group = 0; group < core.pools.size(); ++group)
      expected_.emplace_back(core.pools[group].pages().size());
  }

  void count(const PageTables& tables, uint32_t Page::* counter) {
    for (size_t group = 0; group < tables.size(); ++group) {
      tables[group].forEach([&](PageId id) { ++(pageAt(group, id).*counter); });
    }
  }

  void countUser(const Node* node) { ++users_[node]; }

  void countSequence(const SequenceData& own) {
    count(own.pages, &Page::live);
    countUser(own.cursor.anchor());
    if (own.cursor.tail() != nullptr) countUser(own.cursor.tail());
    for (const Splice& splice : own.splices) countUser(splice.source.get());
    require(own.cursor.anchor()->depth == own.length / kPageTokens,
            "a sequence is not anchored at its last whole page");
    const Model& model = core_.model;
    for (int group = 0; group < model.tokenGroups(); ++group) {
      const PageTable& table = own.pages[group];
      const int needed = model.groups()[group].firstNeeded(own.length);
      require(table.end() == pagesFor(static_cast<int>(own.tokens.size())),
              "a sequence's pages do not end with its tokens");
      if (own.length == 0) continue;
      require(table.holds(needed), "a sequence lacks token ", needed, " in group ", group);
      require(table.first() == needed / kPageTokens, "a sequence holds pages that left its window");
      checkFilled(group, table, static_cast<int>(own.tokens.size()));
    }
    require(!model.hasState() || (own.pages.back().at(0) != kNoPage) == (own.length > 0),
            "a sequence lacks its state");
  }

  void countTree() {
    const PrefixTree& tree = core_.tree;
    size_t leaves = 0;
    size_t checkpoints = 0;
    for (Node* node : tree.nodes()) {
      countNode(*node);
      checkpoints += node->checkpoints.size();
      if (node->parent == nullptr || !node->isIdleLeaf()) continue;
      require(node->isQueued(), "a leaf is not listed for eviction");
      ++leaves;
    }
    require(leaves == core_.policy.queuedLeaves(), "eviction lists a node that is no leaf");
    require(checkpoints == tree.checkpoints().size() && checkpoints == core_.policy.queuedCheckpoints(),
            "eviction lists a checkpoint that is gone");
  }

  void comparePools() const {
    size_t usedBytes = 0;
    size_t liveBytes = 0;
    for (int group = 0; group < core_.pools.size(); ++group) {
      const PagePool& pool = core_.pools[group];
      size_t free = 0;
      size_t spare = 0;
      for (PageId id = 0; id < pool.pages().size(); ++id) {
        const Page& page = pool[id];
        const Page& expected = expected_[group][id];
        require(page.live == expected.live && page.kept == expected.kept && page.node == expected.node,
                "page ", id, " of group ", group, " counts ", page.live, " live and ", page.kept,
                " kept references, and has ", expected.live, " and ", expected.kept);
        usedBytes += page.used() ? pool.pageBytes() : 0;
        liveBytes += page.live > 0 ? pool.pageBytes() : 0;
        free += page.used() ? 0 : 1;
        spare += pool.isSpare(page) ? 1 : 0;
      }
      for (PageId id = pool.oldestSpare(); id != kNoPage; id = pool[id].newer, --spare) {
        require(spare > 0 && pool.isSpare(pool[id]), "page ", id, " is listed as spare and is not");
      }
      require(spare == 0 && free == pool.freePages(), "group ", group,
              " has lost track of spare or free pages");
    }
    const Budget& budget = core_.pools.budget();
    require(usedBytes == budget.usedBytes && liveBytes == budget.liveBytes,
            "the byte counts are not the pages' sum");
    require(std::max(budget.peakBytes, budget.residentBytes) <= budget.maxBytes,
            "maxBytes has been exceeded");
  }

 private:
  Page& pageAt(size_t group, PageId id) {
    require(id < expected_[group].size(), "a reference is to a page that does not exist");
    return expected_[group][id];
  }

  void checkFilled(int group, const PageTable& table, int length) const {
    for (int index = table.first(); index < table.end(); ++index) {
      require(
          core_.pools[group][table.at(index)].filled >= std::min(kPageTokens, length - index * kPageTokens),
          "a page is open to writes in slots that are in use");
    }
  }

  void countNode(Node& node) {
    require(node.users == users_[&node], "a node counts ", node.users, " users, and has ", users_[&node]);
    require(node.recent == nullptr || node.children.contains(node.recent), "a node's recent child is gone");
    const Node* previous = nullptr;
    for (const Node* child : node.children) {
      require(child->parent == &node && (node.parent == nullptr || node.pageKey.isFull()),
              "a node has a stray child");
      require(previous == nullptr ||
                  (previous->pageKey < child->pageKey && !child->pageKey.startsWith(previous->pageKey)),
              "siblings are out of order, or one is a prefix of the next");
      previous = child;
    }
    bool holdsPage = false;
    for (int group = 0; group < core_.model.tokenGroups(); ++group) {
      if (node.pages[group] == kNoPage) continue;
      holdsPage = true;
      require(std::exchange(pageAt(group, node.pages[group]).node, &node) == nullptr,
              "two nodes hold one page");
      require(core_.pools[group][node.pages[group]].filled >= node.pageKey.count,
              "a node's page lacks its tokens");
    }
    require(holdsPage || !node.isIdleLeaf(), "a leaf holds nothing");
    for (const auto& [tail, checkpoint] : node.checkpoints) {
      require(core_.tree.checkpoints().at(checkpoint.listedAt) == &checkpoint, "a checkpoint is not listed");
      require(checkpoint.priority.owner.type != Owner::kOpen || !core_.sequences.entries().empty(),
              "a checkpoint is kept for an open sequence, and there is none");
      count(checkpoint.pages, &Page::kept);
      for (int group = 0; group < core_.model.tokenGroups(); ++group) {
        checkFilled(group, checkpoint.pages[group], checkpoint.position());
      }
    }
  }

  const CacheCore& core_;
  std::vector<std::vector<Page>> expected_;
  std::unordered_map<const Node*, int> users_;
};

}  // namespace

void Cache::audit() const {
  Audit audit(core());
  std::set<const Step*> steps;
  for (const auto& [end, sequence] : core_->sequences.entries()) {
    require(end.node == sequence->contents().cursor.anchor() &&
                end.tail.count == sequence->length() % kPageTokens,
            "a sequence is not listed where it ends");
    audit.countSequence(sequence->contents());
    if (sequence->step() != nullptr) steps.insert(sequence->step());
  }
  for (const Step* step : steps) {
    step->reservation().forEachPageTables(
        [&](const PageTables& tables) { audit.count(tables, &Page::live); });
  }
  for (const PrefixTree::Anchor& anchor : core_->transferAnchors) audit.countUser(anchor.get());
  audit.countTree();
  audit.comparePools();
}

}  // namespace pagewise
