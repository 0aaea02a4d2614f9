#include "attention/queries.h"

#include <cstring>
#include <functional>

#include "error.h"

namespace pagewise {
namespace {

bool overlap(std::span<const std::byte> a, std::span<const std::byte> b) {
  const std::less<> before;
  return before(a.data(), b.data() + b.size()) && before(b.data(), a.data() + a.size());
}

}  // namespace

Queries::Queries(const Layer& layer, const QueryInput& input, size_t tokens, bool mustCopy,
                 const Workers& workers)
    : target_(layer.target),
      range_(infoOf(layer.kernel.multipliesHalves ? KvType::kF16 : KvType::kF32)),
      tokens_(tokens),
      out_(input.out.shaped(layer.queryHeads, layer.kv.valueDim)) {
  checkSize("q", input.q, tokens, layer.queryHeads, layer.kv.keyDim);
  checkSize("out", {out_.data, out_.length, out_.type, input.out.tokenStride, input.out.headStride}, tokens,
            layer.queryHeads, layer.kv.valueDim);
  checkSparse(layer, input, tokens);
  const auto out = std::as_bytes(out_.bytes());
  const auto selectedOut = std::as_bytes(input.selectedOut.value_or(std::span<int32_t>{}));
  if (overlap(out, selectedOut)) fail(ErrorCode::kRange, "out and selectedOut must not overlap");
  const auto needsCopy = [&](std::span<const std::byte> bytes) {
    return mustCopy || overlap(bytes, out) || overlap(bytes, selectedOut);
  };

  const auto add = [&](const char* name, const Tensor& tensor, int heads, int dim, int rotation = 0) {
    return take(name, tensor.shaped(heads, dim), rotation, needsCopy(tensor.bytes()), workers);
  };
  q_ = add("q", input.q, layer.queryHeads, layer.kv.keyDim, layer.keyRotation);
  if (input.indexQ && layer.indexer)
    sparse_.indexQ = add("index.q", *input.indexQ, layer.indexer->heads, layer.indexer->dim).floatsAt(0);
  if (input.indexWeights && layer.indexer)
    sparse_.indexWeights = add("index.weights", *input.indexWeights, layer.indexer->heads, 1).floatsAt(0);
  if (input.selectedOut) sparse_.selectedOut = input.selectedOut->data();
  if (input.selected && needsCopy(std::as_bytes(*input.selected)))
    selectedCopy_.assign(input.selected->begin(), input.selected->end());
  if (input.selected)
    sparse_.selected = selectedCopy_.empty() ? input.selected->data() : selectedCopy_.data();
}

// Returns what the call is to read. A copy keeps the tensor's type, and leaves out its gaps.
Tensor Queries::take(const char* name, const Tensor& tensor, int rotation, bool copies,
                     const Workers& workers) {
  const size_t bytes = tokens_ * tensor.tokenSize() * tensor.elementBytes();
  // A Hadamard rotation adds up `rotation` columns, and their sum must not overflow.
  const float largest = range_.largest / static_cast<float>(std::max(1, rotation));
  Source& source = sources_[sourceCount_++];
  source = {name, tensor, largest, nullptr, std::min(tokens_, workers.tasksFor(bytes))};
  tasks_ += source.tasks;
  bytes_ += bytes;
  if (!copies) return tensor;
  source.copy.reset(new std::byte[bytes]);
  return Tensor(source.copy.get(), tokens_ * tensor.tokenSize(), tensor.type)
      .shaped(tensor.heads, tensor.dim);
}

void Queries::operator()(size_t task) const {
  const Source* source = sources_.data();
  for (; task >= source->tasks; ++source) task -= source->tasks;
  const Tensor& tensor = source->tensor;
  const size_t first = task * tokens_ / source->tasks;
  const size_t count = (task + 1) * tokens_ / source->tasks - first;
  checkValues(*target_, source->name, tensor, first, count, source->largest, range_.name);
  std::byte* copy = source->copy.get();
  if (copy == nullptr) return;
  const size_t headBytes = tensor.dim * tensor.elementBytes();
  const size_t tokenBytes = tensor.heads * headBytes;
  if (tensor.isDense())
    return void(std::memcpy(copy + first * tokenBytes, tensor.at(first), count * tokenBytes));
  for (size_t token = first; token < first + count; ++token) {
    for (int head = 0; head < tensor.heads; ++head)
      std::memcpy(copy + token * tokenBytes + head * headBytes, tensor.at(token, head), headBytes);
  }
}

void Queries::checkSparse(const Layer& layer, const QueryInput& input, size_t tokens) {
  const std::optional<Indexer>& indexer = layer.indexer;
  checkPresence("selected", input.selected.has_value(), layer.sparse, "an Int32Array", "is sparse");
  checkPresence("index.q", input.indexQ.has_value(), indexer.has_value(), "a Float32Array", "has an indexer");
  checkPresence("index.weights", input.indexWeights.has_value(),
                indexer && indexer->kind == Indexer::Kind::kDsa, "a Float32Array", "has a dsa indexer");
  if (input.selectedOut) checkPresence("selectedOut", true, indexer.has_value(), "", "has an indexer");
  if (input.selected) {
    sparse_.width = tokens == 0 ? 0 : input.selected->size() / tokens;
    if (input.selected->size() != tokens * sparse_.width) {
      fail(ErrorCode::kRange, "selected must have a length that is a multiple of the tokens, ", tokens,
           ", got ", input.selected->size());
    }
  }
  if (!indexer) return;
  sparse_.width = indexer->width();
  checkSize("index.q", input.indexQ.value_or(std::span<const float>{}), tokens, indexer->heads, indexer->dim);
  if (input.indexWeights) checkSize("index.weights", *input.indexWeights, tokens, indexer->heads, 1);
  if (input.selectedOut && input.selectedOut->size() != tokens * sparse_.width) {
    fail(ErrorCode::kRange, "selectedOut must have length ", tokens * sparse_.width, " (", tokens,
         " tokens x ", sparse_.width, " keys), got ", input.selectedOut->size());
  }
}

}  // namespace pagewise
