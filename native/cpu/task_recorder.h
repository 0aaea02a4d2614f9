// Measures what a benchmark needs to work out how long calls would take on more cores than there are.
#pragma once

#include <vector>

#include "cpu/executor.h"

namespace pagewise::cpu {

// Runs every task on the caller, however many threads are asked for, and notes how long each took.
class TaskRecorder final : public Executor {
 public:
  struct RecordedStage {
    size_t waitsFor;
    std::vector<double> seconds;
  };

  struct RecordedRegion {
    int threads;
    std::vector<RecordedStage> stages;
    double seconds;  // with the recorder's own work
  };

  void run(Region region, int threads) override;
  const std::vector<RecordedRegion>& regions() const { return regions_; }

 private:
  std::vector<RecordedRegion> regions_;
};

// Medians in seconds, between the caller and one worker of the shared pool that is awake.
struct JoinCosts {
  double handOver;  // for a write on one core to be seen on the other
  double region;    // to open a region, run a task on each thread, and join
};

// Takes about 20 ms. Throws UNSUPPORTED if the process has only one core, and BUSY if it cannot get two.
JoinCosts measureJoinCosts();

}  // namespace pagewise::cpu
