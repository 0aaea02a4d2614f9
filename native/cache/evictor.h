#pragma once

#include "cache/prefix_tree.h"

namespace pagewise {

// Chooses what to give up when room is needed. Spare pages of windows go first, and leaves next. A model that
// needs checkpoints cannot resume in a leaf that has none, and gives up checkpoints only when no such leaf is
// left. Among leaves or checkpoints, the one of least worth goes: the tokens it is expected to save, per
// byte.
class Evictor {
 public:
  Evictor(const Model& model, Pools& pools, PrefixTree& tree) : model_(model), pools_(pools), tree_(tree) {}

  // Whether `bytes` more would fit if all that is only cached were evicted.
  bool canMakeRoom(size_t bytes) const {
    return bytes <= pools_.budget().maxBytes - pools_.budget().liveBytes;
  }
  // The caller has asked canMakeRoom.
  void makeRoom(size_t bytes);
  // Evicts this page, if only the tree holds it and there is no room for another.
  void makeRoomFrom(int group, PageId id);

  // A prompt came back for something that was evicted. Whatever was spared then, and has not been used
  // since, loses its protection.
  void regret(const Ghosts::Ghost& ghost);

  size_t evictedBytes() const { return evictedBytes_; }

 private:
  bool dropSpare();
  bool dropStranded();
  bool dropLeaf();
  bool dropCheckpoint();
  bool freesPages(const Checkpoint& checkpoint) const;
  double bytesOf(int position, int fullTokens) const;
  // An edit is taken to fall anywhere in `editRange` tokens.
  double worthOf(const Checkpoint& checkpoint, int editRange) const;
  double chanceOfUse(uint64_t lastUse, bool isProtected) const;

  const Model& model_;
  Pools& pools_;
  PrefixTree& tree_;
  uint64_t protectedSince_ = 0;
  size_t nextSample_ = 0;
  size_t evictedBytes_ = 0;
};

}  // namespace pagewise
