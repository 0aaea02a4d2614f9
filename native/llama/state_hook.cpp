#include "llama/state_hook.h"

#include <array>
#include <numeric>

#include "cpu/backend/mapping.h"
#include "llama/recurrent_operators.h"

namespace pagewise::llama {
namespace {

// Longer copies are halved, so that every thread gets some.
constexpr size_t kLongestCopyBytes = 16384;

// Walks over an f32 tensor's elements in order, whatever its strides.
class Cursor {
 public:
  // The innermost axis counts bytes, and absorbs every axis that is contiguous with it.
  explicit Cursor(const Node& tensor) {
    for (int axis = 0; axis < 4; ++axis) {
      if (tensor.ne[axis] == 1) continue;
      if (axes_ == 1 && tensor.nb[axis] == sizes_[0]) {
        sizes_[0] *= tensor.ne[axis];
      } else {
        sizes_[axes_] = tensor.ne[axis];
        strides_[axes_++] = tensor.nb[axis];
      }
    }
  }

  size_t contiguousBytes() const { return sizes_[0]; }
  size_t offset() const { return offset_; }

  void advance(size_t bytes) {
    for (size_t axis = 0, carry = bytes; carry > 0 && axis < axes_; ++axis) {
      const size_t from = index_[axis];
      const size_t sum = from + carry;
      // Dividing only for a long jump keeps a convolution's state, with its copies of three floats, fast.
      carry = sum < sizes_[axis] ? 0 : sum == sizes_[axis] ? 1 : sum / sizes_[axis];
      index_[axis] = sum - carry * sizes_[axis];
      offset_ += (index_[axis] - from) * strides_[axis];
    }
  }

 private:
  size_t axes_ = 1;
  std::array<size_t, 5> sizes_{sizeof(float)};
  std::array<size_t, 5> strides_{1};
  std::array<size_t, 5> index_{};
  size_t offset_ = 0;
};

}  // namespace

StateHook::StateHook(const std::vector<StateTensor>& tensors) {
  for (const StateTensor& tensor : tensors) {
    states_.push_back({tensor});
    // llama.cpp has cleared a state for every sequence, and few of those will be used.
    const auto* own = static_cast<const std::byte*>(tensor.tensor->data);
    dropUnneeded(own, own + api().ggml_nbytes(tensor.tensor));
    zeros_.resize(std::max(zeros_.size(), tensor.rowBytes()));
  }
}

void StateHook::begin(Step& step, size_t rows) {
  for (State& state : states_) {
    state.previous.resize(rows);
    state.next.resize(rows);
    for (size_t row = 0; row < rows; ++row) {
      const Step::StateView view = step.state(state.layer, static_cast<int>(row));
      state.previous[row] = view.previous == nullptr ? zeros_.data() : view.previous + state.offset;
      state.next[row] = view.next + state.offset;
    }
  }
}

StateHook::State* StateHook::stateOf(const Node& view) {
  const auto found = std::ranges::find(states_, &rootOf(view), &State::tensor);
  return found == states_.end() ? nullptr : &*found;
}

void StateHook::rewrite(Node& node) {
  if (node.op == GGML_OP_SCALE) {
    if (State* state = stateOf(node)) state->readInPlace ? replace(node, fillTensor, state) : skip(node);
  } else if (node.op == GGML_OP_CPY) {
    State* state = stateOf(node);
    if (state == nullptr) return;
    if (node.view_offs + api().ggml_nbytes(&node) > state->next.size() * state->rowBytes())
      refuse("a pass writes to ", state->tensor->name, " beyond the rows of its sequences");
    if (!passToDeltaRule(node, *state)) replace(node, writeNext, state);
  } else if (node.op == GGML_OP_GET_ROWS) {
    State* state = stateOf(*node.src[0]);
    if (state == nullptr || node.nb[1] != state->rowBytes()) return;
    const bool borrows = state->previous.size() == 1 && node.ne[1] == 1 && !state->changedInPlace;
    replace(node, borrows ? borrow : gather, state);
    if (borrows) skip(node);
  }
}

// If the copy saves just what a delta rule made of the gathered states, the rule reads and writes the pages
// itself.
bool StateHook::passToDeltaRule(Node& copy, State& state) {
  const Node& source = *copy.src[0];
  if (source.view_src == nullptr || deltaRuleTarget(*source.view_src) == nullptr) return false;
  Node& rule = *source.view_src;
  Node* gathered = oldStatesOf(rule).view_src;
  const auto hasAllRows = [&](const Node& view, size_t offset) {
    return view.view_offs == offset && api().ggml_is_contiguous(&view) &&
           api().ggml_nbytes(&view) == state.next.size() * state.rowBytes();
  };
  if (gathered == nullptr || replacementOf(*gathered).userdata != &state || state.changedInPlace ||
      !hasAllRows(oldStatesOf(rule), 0) || !hasAllRows(source, newStatesOffset(rule)) ||
      !hasAllRows(copy, 0)) {
    return false;
  }
  state.target = deltaRuleTarget(rule);
  replace(rule, deltaRule, &state);
  skip(*gathered);
  skip(copy);
  return true;
}

void StateHook::deltaRule(Node* node, int thread, int threads, void* data) {
  const State& state = *static_cast<State*>(data);
  const DeltaStates states{state.previous, state.next};
  runDeltaRule(*node, *state.target, &states, thread, threads);
}

void StateHook::visit(Node& node) {
  if (states_.empty()) return;
  if (computes(node)) rewrite(node);
  if (isReplacedBy(node, borrow)) {
    node.data = const_cast<std::byte*>(stateOf(*node.src[0])->previous.front());
  } else if (node.view_src != nullptr && isReplacedBy(*node.view_src, borrow)) {
    // Other sequences and checkpoints may share the previous state.
    if (computes(node)) refuse("a pass changes a gathered state in place");
    node.data = static_cast<std::byte*>(node.view_src->data) + node.view_offs;
  }
  // llama.cpp's memory is emptied before each pass, so it takes every sequence for new, and gathers one row
  // of zeros for all. This points each at its own row instead.
  if (isReplacedBy(node, gather)) {
    const Node& rows = rootOf(*node.src[1]);
    if (std::cmp_not_equal(rows.ne[0], states_.front().next.size()))
      refuse("llama.cpp split the sequences of a pass over several graphs");
    std::iota(static_cast<int32_t*>(rows.data), static_cast<int32_t*>(rows.data) + rows.ne[0], 0);
  }
}

void StateHook::State::readPrevious(size_t row, std::byte* to, int thread, int threads) const {
  const size_t begin = rowBytes() * thread / threads;
  const size_t bytes = rowBytes() * (thread + 1) / threads - begin;
  std::memcpy(to + begin, previous[row] + begin, bytes);
}

void StateHook::gather(Node* node, int thread, int threads, void* data) {
  const auto* rows = static_cast<const int32_t*>(node->src[1]->data);
  for (int64_t i = 0; i < node->ne[1]; ++i) {
    static_cast<State*>(data)->readPrevious(rows[i], static_cast<std::byte*>(node->data) + i * node->nb[1],
                                            thread, threads);
  }
}

// For an operator that reads llama.cpp's own tensor, as Mamba's scan does.
void StateHook::fillTensor(Node* /*node*/, int thread, int threads, void* data) {
  const State& state = *static_cast<State*>(data);
  for (size_t row = 0; row < state.previous.size(); ++row)
    state.readPrevious(row, static_cast<std::byte*>(state.tensor->data) + row * state.rowBytes(), thread,
                       threads);
}

// Replaces the copy of new states into llama.cpp's tensor, of which the node is a view. What would land in a
// row of that tensor goes to the row's next state instead.
void StateHook::writeNext(Node* node, int thread, int threads, void* data) {
  const State& state = *static_cast<State*>(data);
  const size_t rowBytes = state.rowBytes();
  Cursor from(*node->src[0]);
  Cursor to(*node);
  // The bytes of one memcpy. They must be contiguous in both tensors, and must not cross the end of a row.
  size_t copyBytes = std::gcd(from.contiguousBytes(), to.contiguousBytes());
  for (const size_t bytes : {rowBytes, node->view_offs}) copyBytes = std::gcd(copyBytes, bytes);
  for (int axis = 0; axis < 4; ++axis) {
    if (node->nb[axis] > to.contiguousBytes()) copyBytes = std::gcd(copyBytes, node->nb[axis]);
  }
  while (copyBytes > kLongestCopyBytes && copyBytes % 2 == 0) copyBytes /= 2;

  const size_t copies = elementsOf(*node) * sizeof(float) / copyBytes;
  const size_t first = copies * thread / threads;
  from.advance(first * copyBytes);
  to.advance(first * copyBytes);
  const auto* source = static_cast<const std::byte*>(node->src[0]->data);
  size_t row = 0;
  for (size_t left = copies * (thread + 1) / threads - first; left > 0; --left) {
    const size_t offset = node->view_offs + to.offset();
    if (offset - row * rowBytes >= rowBytes) row = offset / rowBytes;
    std::memcpy(state.next[row] + (offset - row * rowBytes), source + from.offset(), copyBytes);
    from.advance(copyBytes);
    to.advance(copyBytes);
  }
}

}  // namespace pagewise::llama
