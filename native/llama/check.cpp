// With quantised weights, any two attention kernels give logits some percent apart, which would hide a fault
// or refuse a good model. So each layer's attention is compared by itself, and the hooked graph then goes on
// from llama.cpp's output. All else is the same arithmetic, and the logits must agree closely.
#include "llama/check.h"

#include <array>
#include <cmath>

#include "llama/small_budget.h"

namespace pagewise::llama {
namespace {

// llama.cpp rounds queries to f16 and sums values in it, which costs about 1e-3, and more at large scores.
constexpr double kAttentionTolerance = 3e-2;
constexpr double kLogitsTolerance = 1e-4;
// In llama.cpp's products, an expert's rounding depends on how many tokens chose it. So even in a correct
// graph, one row changes another's logits slightly.
constexpr double kExpertsTolerance = 0.1;
// Enough for the passes after the first.
constexpr int kLaterTokens = 13;

using Floats = std::vector<float>;

// One pass of the check.
struct Trial {
  std::vector<Row> rows;
  // What llama.cpp's own graph gave.
  std::vector<Floats> attention = {};
  std::vector<std::vector<bool>> closeCalls = {};  // by attention node and token; see small_budget.h
  std::vector<Floats> logits = {};
  bool hasExperts = false;
};

struct Difference : std::runtime_error {
  using std::runtime_error::runtime_error;
};

std::span<float> outputOf(Node& node) {
  return {static_cast<float*>(node.data), static_cast<size_t>(elementsOf(node))};
}

double distance(std::span<const float> a, const Floats& b) {
  double sum = 0;
  for (size_t i = 0; i < a.size(); ++i) sum += std::pow(static_cast<double>(a[i]) - b.at(i), 2);
  return std::sqrt(sum);
}

void expectClose(std::span<const float> actual, const Floats& expected, double tolerance,
                 const std::string& what) {
  const double error = distance(actual, expected);
  const double norm = distance(expected, Floats(expected.size()));
  if (!std::isfinite(norm)) throw Difference("llama.cpp's own result is not finite for " + what);
  // Below this, a difference is that of f16's subnormal numbers.
  const double floor = 1e-6 * std::sqrt(actual.size());
  if (!(error <= tolerance * norm + floor))
    throw Difference(concat("pagewise differs from llama.cpp by ", 100 * error / norm, "% in ", what));
}

struct Recorder final : Observer {
  Recorder(Runner& runner, Trial& trial) : runner(runner), trial(trial) {}

  bool visit(Node& node) override {
    runner.hook.replaceArithmetic(node);
    trial.hasExperts |= node.op == GGML_OP_MUL_MAT_ID;
    return Hook::isAttention(node) || picksKeys(node);
  }
  void computed(Node& node) override {
    if (picksKeys(node)) {
      closeCalls = cutToSmallBudget(node);
      return;
    }
    const AttentionSite& site = runner.layout.sites.at(trial.attention.size());
    trial.closeCalls.push_back(runner.layout.layers[site.layer].attention.isSparse() ? closeCalls
                                                                                     : std::vector<bool>());
    trial.attention.emplace_back(outputOf(node).begin(), outputOf(node).end());
  }

  Runner& runner;
  Trial& trial;
  std::vector<bool> closeCalls;  // of the latest indexer
};

struct Comparer final : Observer {
  Comparer(Runner& runner, const Trial& trial) : runner(runner), trial(trial) {}

  bool visit(Node& node) override { return runner.hook.visit(node) || Hook::isAttention(node); }
  void computed(Node& node) override {
    const AttentionSite& site = runner.layout.sites.at(index);
    const size_t width = node.ne[0] * node.ne[1];
    const std::vector<bool>& closeCalls = trial.closeCalls.at(index);
    const Floats& own = trial.attention.at(index++);
    Floats expected = site.onlyForLogits ? keepingOutputs(own, width) : own;
    for (size_t token = 0; token < std::min(closeCalls.size(), own.size() / width); ++token) {
      if (closeCalls[token]) std::copy_n(&outputOf(node)[token * width], width, &expected[token * width]);
    }
    expectClose(outputOf(node), expected, kAttentionTolerance, concat("the attention of layer ", site.block));
    std::ranges::copy(own, outputOf(node).begin());
  }

  // Zeroes the tokens that want no logits, unless llama.cpp has left them out itself.
  Floats keepingOutputs(const Floats& all, size_t width) const {
    Floats kept(all.size());
    size_t end = 0;
    for (const Row& row : trial.rows) {
      end += row.tokens.size() * width;
      if (end > all.size()) return all;
      const size_t first = end - row.outputs * width;
      std::copy(all.data() + first, all.data() + end, kept.data() + first);
    }
    return kept;
  }

  Runner& runner;
  const Trial& trial;
  size_t index = 0;
};

// Passes of one sequence come first, and then packed ones. Each sequence is prefilled and then continued,
// which shows whether anything but keys, values and state is carried from pass to pass.
std::vector<Trial> planTrials(const Runner& runner, std::span<const int32_t> text, int sparseTokens) {
  std::array<int, 2> lengths{};
  const auto next = [&](int sequence, int count, int outputs) {
    const Row row{text.first(count), lengths[sequence], outputs};
    text = text.subspan(count);
    lengths[sequence] += count;
    return row;
  };
  std::vector<Trial> trials;
  trials.push_back({{sparseTokens == 0 ? next(0, 3, 0) : next(0, sparseTokens, kSelectingTokens)}});
  if (runner.context.limits().sequences == 1) {
    trials.push_back({{next(0, 2, 1)}});
    return trials;
  }
  trials.push_back({{next(0, 1, 1)}});
  // Rows of a recurrent model share a graph only if they have one length.
  trials.push_back({{next(0, runner.layout.states.empty() ? 3 : 2, 0), next(1, 2, 1)}});
  trials.push_back({{next(0, 1, 1), next(1, 1, 1)}});
  return trials;
}

void record(Runner& runner, Trial& trial) {
  Context& context = runner.context;
  Recorder recorder(runner, trial);
  context.decode(trial.rows, recorder);
  for (size_t row = 0; row < trial.rows.size(); ++row) {
    const auto logits = trial.rows[row].outputs > 0 ? context.logits(row) : std::span<const float>();
    trial.logits.emplace_back(logits.begin(), logits.end());
  }
}

// Comparing with llama.cpp cannot show a fault of its own, such as PLaMo 2's graph swapping the axes of
// tokens and sequences. So each of two rows gets other tokens in turn, and the other row's logits must not
// change.
bool mixesSequences(Runner& runner, std::span<const int32_t> text) {
  const auto run = [&](size_t first, size_t second) {
    Trial trial{{{text.subspan(first, 2), 0, 1}, {text.subspan(second, 2), 0, 1}}};
    runner.context.clear();
    record(runner, trial);
    return trial;
  };
  const Trial before = run(0, 2);
  const double tolerance = before.hasExperts ? kExpertsTolerance : kLogitsTolerance;
  const auto leaks = [&](const Trial& after, int changed) {
    const auto moved = [&](int row) { return distance(after.logits[row], before.logits[row]); };
    return moved(1 - changed) > tolerance * moved(changed);
  };
  return leaks(run(4, 2), 0) || leaks(run(0, 4), 1);
}

void replay(Runner& runner, const Trial& trial, Step& step) {
  Comparer comparer(runner, trial);
  runner.hook.begin(step, trial.rows);
  runner.context.decode(trial.rows, comparer);
  for (size_t row = 0; row < trial.rows.size(); ++row) {
    if (trial.rows[row].outputs > 0)
      expectClose(runner.context.logits(row), trial.logits[row], kLogitsTolerance, "the logits");
  }
  step.commit();
}

}  // namespace

std::string checkAgainstLlama(Runner& runner, std::vector<LayerRequest> layers) {
  const int sparseTokens = giveSmallBudgets(layers);
  if (sparseTokens > runner.context.limits().tokens - kLaterTokens)
    refuse("its indexer's blocks are too long");
  const int textTokens = std::max(3, sparseTokens) + kLaterTokens;
  std::vector<int32_t> text(textTokens);
  for (size_t i = 0; i < text.size(); ++i)
    text[i] = static_cast<int32_t>((997 + 389 * i) % runner.context.vocabSize());
  const bool mixes = runner.context.limits().sequences > 1 && mixesSequences(runner, text);
  std::vector<Trial> trials = planTrials(runner, text, sparseTokens);
  runner.context.clear();
  for (Trial& trial : trials) record(runner, trial);

  const double bytes = 2 * Model(layers, cpu::defaultIsa()).bytesFor(textTokens, textTokens);
  const auto cache = std::make_shared<Cache>(CacheOptions{layers, static_cast<size_t>(bytes)});
  const std::array sequences{cache->open({}), cache->open({})};
  for (const Trial& trial : trials) {
    std::vector<StepRow> rows;
    rows.reserve(trial.rows.size());
    for (const Row& row : trial.rows)
      rows.push_back({sequences[rows.size()], {row.tokens.begin(), row.tokens.end()}});
    Step step(cache, std::move(rows));
    try {
      replay(runner, trial, step);
    } catch (const Difference& difference) {
      if (trial.rows.size() == 1) refuse(difference.what());
      return concat("with two sequences in a pass, ", difference.what());
    }
  }
  return mixes ? "llama.cpp's graph lets the sequences of a pass change each other's results" : "";
}

}  // namespace pagewise::llama
