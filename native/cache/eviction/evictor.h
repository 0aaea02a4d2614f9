#pragma once

#include "cache/prefix_tree.h"

namespace pagewise {

// Makes room, by evicting what the policy names.
class Evictor {
 public:
  Evictor(EvictionPolicy& policy, Pools& pools, PrefixTree& tree)
      : policy_(policy), pools_(pools), tree_(tree) {}

  // Whether `bytes` more would fit if all that is only cached were evicted.
  bool canMakeRoom(size_t bytes) const {
    return bytes <= pools_.budget().maxBytes - pools_.budget().liveBytes;
  }
  // The caller has asked canMakeRoom.
  void makeRoom(size_t bytes);
  // Evicts nothing that has more than this value, and returns whether that made the room.
  bool makeRoomBelow(size_t bytes, double value);
  // Evicts this page, if only the tree holds it and there is no room for another.
  void makeRoomFrom(int group, PageId id);

  size_t evictedBytes() const { return evictedBytes_; }

 private:
  void evict(const EvictionPolicy::Victim& victim);
  void dropFromAnchoredPath();

  EvictionPolicy& policy_;
  Pools& pools_;
  PrefixTree& tree_;
  size_t nextToScan_ = 0;
  size_t evictedBytes_ = 0;
};

}  // namespace pagewise
