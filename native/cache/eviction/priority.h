// What the policy knows of one node or checkpoint.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

namespace pagewise {

// Whom a node or a checkpoint is kept for. Each kind of the first three types has its own return rate, which
// falls with age.
struct Owner {
  enum Type : uint8_t {
    kConversation,  // its kinds are by the number of its last turn
    kLeftBranch,    // what a turn had after the point at which the next one resumed, by Departure
    kPrefix,        // a start that several conversations have, or may come to have, by its number of uses
    kOpen,          // a sequence that is still open
    kSave,          // a store that has yet to read it
  };
  static constexpr int kKinds = 5;
  static constexpr int kIndices = kSave * kKinds + 1;

  // The kinds are for 1, 2 to 3, 4 to 7, 8 to 15, and more.
  static constexpr Owner counted(Type type, uint64_t number) {
    return {type, static_cast<uint8_t>(std::min(static_cast<int>(std::bit_width(number)), kKinds) - 1)};
  }

  int index() const { return type * kKinds + kind; }
  // Whether it is a prefix that has been used more than once.
  bool isSharedPrefix() const { return type == kPrefix && kind > 0; }

  Type type = kConversation;
  uint8_t kind = 0;
};

// How a prompt left the branch of an earlier turn.
enum class Departure : uint8_t {
  kRewroteReply,    // as by stripping its reasoning
  kRepeatedPrompt,  // to regenerate the reply, or to sample another
  kOtherMessage,    // an edit of the last message, or a second branch beside it
  kOtherStart,  // the same messages after other text: the conversation has been rewritten, or is being quoted
};

struct Priority {
  Owner owner = {};
  uint64_t lastUse = 0;  // on TurnHistory's clock
  // The tokens of computing that it saves per byte if its owner comes back. A page of full layers weighs 1.
  double weight = 1;
  bool endedTurn = false;  // whether `lastUse` is the time of its own turn's entry in the history
};

}  // namespace pagewise
