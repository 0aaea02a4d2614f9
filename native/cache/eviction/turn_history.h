// A history of recent turns, which outlives their pages. It tells which turn a prompt continues, and learns
// from that where and when conversations resume.
#pragma once

#include <deque>
#include <map>
#include <span>
#include <vector>

#include "cache/eviction/return_rate.h"
#include "cache/node.h"

namespace pagewise {

// The points in a turn at which the next one may resume, and what the client has done if it does.
enum class Landmark : uint8_t {
  kFirstToolRound,  // the last mark before a tool loop: it stripped the whole loop's reasoning
  kStart,           // where this turn itself resumed: it edited the last message
  kLastInterval,    // without marks, the last multiple of the interval: it rewrote the prompt's end
  kSecondLastMark,  // it rewrote the prompt's last message
  kNearEnd,         // it rewrote the prompt's last few tokens
  kLastMark,        // it rewrote the reply, as by stripping its reasoning
  kEnd,             // it only appended
  kEarlier,         // anywhere before the turn: it edited an earlier message
  kNone,            // the turn continues no other
};
// A place is a landmark that has a position: all but kEarlier and kNone.
constexpr int kPlaces = 7;
constexpr int indexOf(Landmark landmark) { return static_cast<int>(landmark); }

// For each place, its position in the turn, or 0 if the turn lacks it.
using Places = std::array<int, kPlaces>;
// For each place and for kEarlier, the chance that the next turn resumes there.
using Chances = std::array<double, kPlaces + 1>;

// A text, with the hash of each of its prefixes of whole pages. Shifted tokens count like exact ones.
class HashedTokens {
 public:
  // `node` is the root, or a whole page of the text.
  HashedTokens(const TokenView& text, const Node& node);

  const TokenView& text() const { return text_; }
  // Quick if the calls go from the text's end to its start.
  uint64_t hashOfPages(int pages);

 private:
  const TokenView& text_;
  const Node* exact_;
  const Node* cursor_;
  std::vector<uint64_t> later_;  // of the pages after `exact_`
};

class TurnHistory {
 public:
  // Where a prompt continues an earlier turn.
  struct Origin {
    Landmark landmark = Landmark::kNone;  // kNone also if it matches only a shared prefix
    int position = 0;
    uint64_t leftTurn = 0;   // the time of the turn whose branch the prompt leaves, or 0
    bool isRepeat = false;   // the turn before resumed at the same landmark
    int firstToolRound = 0;  // the position of kFirstToolRound, which a prompt that appends inherits
    uint64_t number = 1;     // of the prompt's turn in its conversation
  };

  // The clock ticks once for each entry.
  uint64_t now() const { return forgotten_ + entries_.size(); }
  bool remembers(uint64_t time) const { return time > forgotten_; }

  // Finds the turn that the prompt continues, and counts the return. `marks` are in order.
  Origin arrive(HashedTokens& prompt, std::span<const int> marks);
  // The turn of this time has been followed by another of its conversation. Returns the turn's owner.
  Owner supersede(uint64_t time) {
    entryAt(time).isSuperseded = true;
    return entryAt(time).owner;
  }
  // Whether the priority is still the one that a superseded turn gave it.
  bool isSuperseded(const Priority& priority) {
    return priority.endedTurn && remembers(priority.lastUse) && entryAt(priority.lastUse).isSuperseded;
  }
  // These add an entry. `previousLandmark` is the landmark at which the turn itself resumed.
  void recordTurn(uint64_t number, Landmark previousLandmark, HashedTokens& text, const Places& places) {
    record({ownerOfTurn(number), number, previousLandmark, places}, text);
  }
  // `places` is just a list of positions here, and their landmarks mean nothing.
  void recordSharedPrefix(HashedTokens& text, const Places& places) {
    record({Owner::kSharedPrefix, 0, Landmark::kNone, places}, text);
  }

  Chances chances(Landmark previousLandmark, const Places& places) const;
  double returnRate(const Priority& priority);
  // The kind of conversation with the highest return rate.
  Owner likeliestOwner();

 private:
  // The hash of the whole pages before a place and that of the tokens after them, or what `endingKey` gives.
  using PlaceKey = std::pair<uint64_t, uint64_t>;

  // The latest entry that has a given place, and which of its landmarks that is.
  struct LatestUse {
    uint64_t time;
    Landmark landmark;
  };

  struct Entry {
    Owner owner;
    uint64_t number;
    Landmark previousLandmark;
    Places places;
    std::vector<PlaceKey> keys = {};
    bool isSilent = true;
    bool isSuperseded = false;  // by the next turn of its conversation
  };

  // Among continued turns that had themselves resumed at one landmark: how many had a given landmark, and how
  // often the next turn resumed there.
  struct Tally {
    double offered = 0;
    double taken = 0;
  };

  Entry& entryAt(uint64_t time) { return entries_[time - forgotten_ - 1]; }
  Silences& silencesOf(Owner owner) {
    return owner == Owner::kSharedPrefix ? sharedPrefixes_.silences(0)
                                         : conversations_.silences(static_cast<int>(owner));
  }
  static PlaceKey endingKey(HashedTokens& text, int position);
  Origin findByPrefix(HashedTokens& prompt);
  Origin countReturn(const LatestUse& use, int position);
  void record(Entry entry, HashedTokens& text);
  void replace(const LatestUse& old, Owner owner, Landmark landmark);
  void age();

  std::deque<Entry> entries_;
  uint64_t forgotten_ = 0;
  std::map<PlaceKey, LatestUse> places_;
  ReturnRates conversations_{kConversationOwners};
  ReturnRates sharedPrefixes_{1};
  // By the previous landmark, then the next.
  std::array<std::array<Tally, kPlaces + 1>, kPlaces + 2> tallies_{};
};

}  // namespace pagewise
