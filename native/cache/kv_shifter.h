#pragma once

#include "cache/cache_core.h"

namespace pagewise {

// Tokens [from, from + count) of a source become the last tokens of a target, from `to` on.
struct Move {
  int from;
  int to;
  int count;
  bool consumes;  // whether source pages that have been read are evicted when room is needed

  int end() const { return to + count; }
};

// Copies tokens to new positions and rotates their keys. The copies go into new pages, so shared ones are
// never altered. Source pages are released as they are read, so a sequence that fills the cache can shift.
class KvShifter {
 public:
  // `source` has the tokens that the target's windows will need, and may hold the same pages as `target`.
  KvShifter(CacheCore& core, PageTables& target, PageTables source, const Move& move)
      : core_(core), target_(target), source_(std::move(source)), move_(move) {}

  // Whether the cache is too full to hold both this many tokens and their copy. The source pages must then be
  // evicted anyway, so they go before any other cached page.
  static bool mustConsume(const CacheCore& core, int tokens) {
    return core.model.hasFull() && !core.evictor.canMakeRoom(pagesFor(tokens) * core.pools[0].pageBytes());
  }

  // The most by which live bytes grow during `run`.
  size_t bytesNeeded() const;
  // The caller has checked that there is room.
  void run();

 private:
  // What happens to one group, as page indices.
  struct Work {
    int firstToken;  // the first that is copied
    int firstKept;   // the target keeps [firstKept, endKept) until its first new page is made
    int endKept;
    int firstRead;  // the source is read in [firstRead, endRead)
    int endRead;
    int firstMade;
    int endMade;
  };

  Work workFor(int group) const;
  // The first source page that is still needed once this page has been made.
  int neededAfter(const Work& work, int made) const;
  void moveGroup(int group);

  CacheCore& core_;
  PageTables& target_;
  PageTables source_;
  Move move_;
};

}  // namespace pagewise
