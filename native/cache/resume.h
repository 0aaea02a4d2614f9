#pragma once

#include "cache/prefix_tree.h"

namespace pagewise {

// The one rule for where tokens resume: each group says at which lengths it can, and the latest length that
// all accept wins. Opening, pinning, truncating and splicing all ask here.
class ResumeRule {
 public:
  struct Point {
    int length = 0;
    Checkpoint* checkpoint = nullptr;

    // The checkpoint may come from a sequence that reached the same tokens by an earlier shift, and so have
    // fewer exact tokens than the path.
    int exactTokens(int ofPath) const {
      return checkpoint == nullptr ? ofPath : std::min(ofPath, checkpoint->exactTokens);
    }
  };

  // `own` are a sequence's pages for the same tokens, which may be used as well as the tree's.
  ResumeRule(const Model& model, Pools& pools, const Match& match, const TokenView& text,
             const PageTables* own = nullptr)
      : model_(model), pools_(pools), match_(match), text_(text), own_(own) {}

  // The latest length, up to `limit`, at which every group can resume.
  Point latest(int limit) const;
  // The group that cannot resume at this length, which `latest` has refused.
  int obstacleAt(int length) const;
  PageTables take(const Point& point) const;

  // The same for a run of tokens that starts at `begin` and needs nothing before that.
  int latestRunEnd(int begin, int limit) const;
  PageTables takeRun(int begin, int end) const { return take(begin, {end}); }

 private:
  int latestFor(int group, int begin, int length) const;
  PageId pageWith(int group, int position, const Checkpoint* checkpoint) const;
  PageTables take(int begin, const Point& point) const;

  const Model& model_;
  Pools& pools_;
  const Match& match_;
  const TokenView& text_;
  const PageTables* own_;
};

}  // namespace pagewise
