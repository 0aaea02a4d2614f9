// What checkpoints are worth, as Priority::weight counts it.
#pragma once

#include <span>
#include <vector>

#include "cache/model.h"

namespace pagewise {

struct Candidate {
  int position;
  // The chance that the next prompt matches this far, but not as far as the next candidate.
  double chance;
};

class CheckpointWeights {
 public:
  explicit CheckpointWeights(const Model& model);

  // The bytes that the full layers take for this many tokens.
  double pageBytes(int tokens) const { return tokens * fullBytesPerToken_; }
  double checkpointBytes() const { return ownBytes(0, kMaxTokens, 0); }
  // The weight of a branch's last checkpoint, when the one before it is at `begin`. It saves the tokens
  // between the two, and is charged for their pages, which are useless without it.
  double last(int begin, int position) const;

  // The weights of the checkpoints along one path from `begin`, in order. The one that saves the least for
  // its bytes is taken out, its chance is added to the one before it, and so on. Each weighs what it saved
  // when it was taken out, so evicting by weight leaves the best few for any amount of room.
  std::vector<double> alongPath(int begin, std::span<const Candidate> candidates) const;

 private:
  // The bytes that a checkpoint does not share with its neighbours. `next` is 0 if it is the last.
  double ownBytes(int previous, int position, int next) const;

  const Model& model_;
  double fullBytesPerToken_ = 0;
  double unitBytes_ = 0;  // an item that takes this much for each token that it saves weighs 1
};

}  // namespace pagewise
