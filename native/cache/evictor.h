#pragma once

#include "cache/prefix_tree.h"

namespace pagewise {

// Chooses what to give up when room is needed. Spare pages of windows go first. After them goes whichever
// leaf or checkpoint has the least worth: the tokens that it is expected to save, per byte.
class Evictor {
 public:
  Evictor(const Model& model, Pools& pools, PrefixTree& tree);

  // Whether `bytes` more would fit if all that is only cached were evicted.
  bool canMakeRoom(size_t bytes) const {
    return bytes <= pools_.budget().maxBytes - pools_.budget().liveBytes;
  }
  // The caller has asked canMakeRoom.
  void makeRoom(size_t bytes);

  // A prompt came back for something that was evicted. Whatever was spared then, and has not been used
  // since, loses its protection.
  void regret(const Ghosts::Ghost& ghost);

  size_t evictedBytes() const { return evictedBytes_; }

 private:
  template <class Victim>
  struct Candidate {
    Victim* victim = nullptr;
    double worth = 0;
  };

  bool dropSpare();
  bool dropStranded();
  Candidate<Node> worstLeaf() const;
  Candidate<Checkpoint> worstCheckpoint();
  bool freesPages(const Checkpoint& checkpoint) const;
  double worthOf(const Checkpoint& checkpoint) const;
  double chanceOfUse(uint64_t lastUse, bool isProtected) const;

  const Model& model_;
  Pools& pools_;
  PrefixTree& tree_;
  double checkpointBytes_ = 0;
  uint64_t protectedSince_ = 0;
  size_t nextSample_ = 0;
  size_t evictedBytes_ = 0;
};

}  // namespace pagewise
