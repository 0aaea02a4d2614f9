// A record of recent turns, which outlives their pages. It tells which turn a prompt continues, and learns
// from that where and when conversations resume.
#pragma once

#include <deque>
#include <map>
#include <span>
#include <vector>

#include "cache/eviction/return_rate.h"
#include "cache/node.h"

namespace pagewise {

// The places in a turn at which the next one may resume.
enum class Landmark : uint8_t {
  kFirstToolRound,  // the last mark before a run of appends: the thinking of all its turns is stripped
  kStart,           // where this one resumed: its last message is edited
  kLastInterval,    // without marks, the prompt's last part is rewritten
  kSecondLastMark,  // its last message is rewritten
  kNearEnd,         // its last tokens are
  kLastMark,        // the reply is, as when thinking is stripped
  kEnd,             // the conversation is appended to
  kEarlier,         // anywhere before the turn
  kNone,            // the turn continues no other
};
constexpr int kPlaces = 7;  // the landmarks that have a position
constexpr int indexOf(Landmark landmark) { return static_cast<int>(landmark); }

// For each place, its position in the turn, or 0 if the turn lacks it.
using Places = std::array<int, kPlaces>;
// For each place and for kEarlier, the chance that the next turn resumes there.
using Chances = std::array<double, kPlaces + 1>;

// A text, with the hash of each run of its first pages. Shifted tokens count like exact ones.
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
  struct Origin {
    Landmark landmark = Landmark::kNone;  // also for a shared prefix
    int position = 0;
    uint64_t leftTurn = 0;   // the time of the turn whose branch the prompt leaves, or 0
    bool isHabit = false;    // the turn before resumed at the same landmark
    int firstToolRound = 0;  // that the prompt inherits, if it appends
  };

  // It ticks once for each record.
  uint64_t now() const { return forgotten_ + records_.size(); }

  // Finds the turn that the prompt continues, and counts the return. `marks` are in order.
  Origin arrive(HashedTokens& prompt, std::span<const int> marks);
  void supersede(const Origin& origin) {
    if (origin.leftTurn != 0) recordAt(origin.leftTurn).isSuperseded = true;
  }
  // `habit` is where the turn itself resumed. The places of a shared prefix are all alike.
  void record(Owner owner, Landmark habit, HashedTokens& text, const Places& places);

  Chances chances(Landmark habit, const Places& places) const;
  double returnRate(const Priority& priority);

 private:
  // The hashes of a place's whole pages and of its other tokens, or an ending's key.
  using PlaceKey = std::pair<uint64_t, uint64_t>;

  struct Sighting {
    uint64_t time;
    Landmark landmark;
  };

  struct Record {
    Owner owner;
    Landmark habit;
    Places places;
    std::vector<PlaceKey> keys = {};
    bool isSilent = true;
    bool isSuperseded = false;  // by the next turn of its conversation
  };

  // Of the returns after one habit: how many could have been at a landmark, and how many were.
  struct Tally {
    double offered = 0;
    double taken = 0;
  };

  Record& recordAt(uint64_t time) { return records_[time - forgotten_ - 1]; }
  ReturnRate& rateOf(Owner owner) { return rates_[static_cast<int>(owner)]; }
  static PlaceKey endingKey(HashedTokens& text, int position);
  Origin findByPrefix(HashedTokens& prompt);
  Origin countReturn(const Sighting& sighting, int position);
  void replace(const Sighting& old, Owner owner, Landmark landmark);
  void age();

  std::deque<Record> records_;
  uint64_t forgotten_ = 0;
  std::map<PlaceKey, Sighting> places_;
  std::array<ReturnRate, 3> rates_ = {ReturnRate(0.1), ReturnRate(0.5), ReturnRate(0.2)};  // by owner
  std::array<std::array<Tally, kPlaces + 1>, kPlaces + 2> tallies_{};                      // by habit
};

}  // namespace pagewise
