// A history of recent turns, which outlives their pages. It tells which turn a prompt continues, and learns
// from that where and when conversations resume.
#pragma once

#include <deque>
#include <map>
#include <optional>
#include <span>
#include <vector>

#include "cache/eviction/priority.h"
#include "cache/eviction/return_rate.h"
#include "cache/node.h"

namespace pagewise {

// The points in a turn at which the next one may resume, and what the client has done if it does.
enum class Landmark : uint8_t {
  kFirstToolRound,  // the last mark before a tool loop: it stripped the whole loop's reasoning
  kStart,           // where this turn itself resumed: it edited the last message
  kNextExchange,    // two marks after where this turn's prompt differed: it rewrites messages at a fixed age
  kLastInterval,    // without marks, the last multiple of the interval: it rewrote the prompt's end
  kSecondLastMark,  // it rewrote the prompt's last message
  kNearEnd,         // it rewrote the prompt's last few tokens
  kLastMark,        // it rewrote the reply, as by stripping its reasoning
  kEnd,             // it only appended
  kEarlier,         // anywhere before the turn: it edited an earlier message
  kNone,            // it continues no turn, and is not the second reader of a first turn's document
};
// A place is a landmark that has a position: all but kEarlier and kNone.
constexpr int kPlaces = 8;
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

// One use of a prefix.
struct PrefixUse {
  int position;
  Owner owner;
  uint64_t time;
};

class TurnHistory {
 public:
  // A prompt has only the first `position` tokens of the turn of this time.
  struct Leaving {
    uint64_t time;
    int position;
    Departure departure;
  };

  // What a prompt continues.
  struct Origin {
    // The landmark at which it continues that turn. A prompt that is sent again keeps the one that it had.
    Landmark landmark = Landmark::kNone;
    int position = 0;       // the length of its start that the history knows
    int prefixTokens = 0;   // the length of a prefix of it that other conversations have
    uint64_t number = 1;    // of its turn in its conversation
    uint64_t turnTime = 0;  // of the turn whose text it continues
    Places inherited{};     // places of the earlier turn that remain places in this one
    std::optional<Leaving> leaving = {};
  };

  // The clock ticks once for each entry.
  uint64_t now() const { return forgotten_ + entries_.size(); }

  // Finds the turn that the prompt continues, and counts the return. `marks` are in order.
  Origin arrive(HashedTokens& prompt, std::span<const int> marks);
  // For a guess at the next prompt: the turn that it would continue. Nothing is counted.
  Origin peek(HashedTokens& prompt);
  // If that turn has tokens after the point of leaving, makes them a left branch, and returns the turn's
  // former owner.
  std::optional<Owner> leave(const Leaving& leaving);
  // The priority of an item that ends at `position`, given that its turn may have been left since.
  Priority current(const Priority& priority, int position);
  // These add an entry.
  void recordTurn(const Origin& origin, HashedTokens& text, int promptTokens, const Places& places);
  // With a `landmark`, the prefix is a guess: only one first turn has had it, and there it ends at that
  // landmark.
  PrefixUse recordPrefix(HashedTokens& text, int position, Landmark landmark = Landmark::kNone);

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
    uint64_t number;  // of the turn, or of the prefix's uses
    Landmark previousLandmark = Landmark::kNone;
    Places places{};
    int promptTokens = 0;
    std::vector<PlaceKey> keys = {};
    uint64_t nextTurn = 0;  // the time of a later turn of its conversation, on the way to the latest
    bool isSilent = true;
    int leftAt = -1;  // where its left branch starts
  };

  // Among continued turns that had themselves resumed at one landmark: how many had a given landmark, and how
  // often the next turn resumed there.
  struct Tally {
    double offered = 0;
    double taken = 0;
  };

  bool remembers(uint64_t time) const { return time > forgotten_; }
  ReturnRate& rateOf(Owner owner) { return rates_[owner.index()]; }
  Entry& entryAt(uint64_t time) { return entries_[time - forgotten_ - 1]; }
  static PlaceKey keyAt(HashedTokens& text, int position);
  static PlaceKey endingKey(HashedTokens& text, int position);
  std::pair<const LatestUse*, int> furthestPlace(HashedTokens& prompt) const;
  std::optional<Origin> findByEnding(HashedTokens& prompt, std::span<const int> marks, int known);
  const LatestUse* prefixAt(const PlaceKey& key);
  bool endSilence(uint64_t time);
  uint64_t latestTurnAfter(uint64_t time);
  Origin follow(uint64_t time, bool wasAwaited, int position, Departure departure);
  Origin originAt(const LatestUse& use, int position, int promptTokens);
  static int firstToolRoundOf(const Entry& entry, int end);
  void countLandmark(const Entry& entry, Landmark landmark);
  void add(Entry entry);
  void note(const PlaceKey& key, Landmark landmark);
  void age();

  std::deque<Entry> entries_;
  uint64_t forgotten_ = 0;
  std::map<PlaceKey, LatestUse> places_;
  // By Owner::index, from guesses at the share that comes back: what has been used twice mostly does, what
  // has been used once seldom, and a left branch hardly ever.
  std::array<ReturnRate, size_t{Owner::kOpen} * Owner::kKinds> rates_ = {
      0.09,  0.8,  0.8,  0.8,  0.8,   // conversations
      0.005, 0.05, 0.05, 0.05, 0.05,  // left branches
      0.09,  0.8,  0.8,  0.8,  0.8};  // prefixes
  // By the previous landmark, then the next.
  std::array<std::array<Tally, kPlaces + 1>, kPlaces + 2> tallies_{};
};

}  // namespace pagewise
