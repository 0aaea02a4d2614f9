#include "attention/queries.h"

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
    : out_(input.out.data()) {
  checkSize("q", input.q.size(), tokens, layer.queryHeads, layer.kv.keyDim);
  checkSize("out", input.out.size(), tokens, layer.queryHeads, layer.kv.valueDim);
  checkSparse(layer, input, tokens);
  const auto out = std::as_bytes(input.out);
  const auto selectedOut = std::as_bytes(input.selectedOut.value_or(std::span<int32_t>{}));
  if (overlap(out, selectedOut)) fail(ErrorCode::kRange, "out and selectedOut must not overlap");
  const auto needsCopy = [&](auto tensor) {
    return mustCopy || overlap(std::as_bytes(tensor), out) || overlap(std::as_bytes(tensor), selectedOut);
  };

  const auto checked = [&](const char* name, Tensor tensor, int rotation = 0) {
    constexpr size_t kPiece = Workers::kBytesPerTask / sizeof(float);
    float* copy = needsCopy(tensor) ? copies_.emplace_back(new float[tensor.size()]).get() : nullptr;
    const float* values = copy == nullptr ? tensor.data() : copy;
    workers.forEach((tensor.size() + kPiece - 1) / kPiece, [&](size_t piece) {
      const size_t first = piece * kPiece;
      const size_t count = std::min(kPiece, tensor.size() - first);
      if (copy != nullptr) std::copy_n(tensor.data() + first, count, copy + first);
      const KvTypeInfo range = infoOf(layer.multipliesHalves() ? KvType::kF16 : KvType::kF32);
      // A rotation adds up that many columns.
      checkValues(*layer.kernel.target, name, values, first, count,
                  range.largest / static_cast<float>(std::max(1, rotation)), range.name);
    });
    return values;
  };
  q_ = checked("q", input.q, layer.kernel.keyRotation);
  if (input.indexQ) sparse_.indexQ = checked("index.q", *input.indexQ);
  if (input.indexWeights) sparse_.indexWeights = checked("index.weights", *input.indexWeights);
  if (input.selectedOut) sparse_.selectedOut = input.selectedOut->data();
  if (input.selected && needsCopy(*input.selected))
    selectedCopy_.assign(input.selected->begin(), input.selected->end());
  if (input.selected)
    sparse_.selected = selectedCopy_.empty() ? input.selected->data() : selectedCopy_.data();
}

void Queries::checkSparse(const Layer& layer, const QueryInput& input, size_t tokens) {
  const std::optional<Indexer>& indexer = layer.indexer;
  checkPresence("selected", input.selected.has_value(), layer.sparse, "an Int32Array", "is sparse");
  checkPresence("index.q", input.indexQ.has_value(), indexer.has_value(), "a Float32Array", "has an indexer");
  checkPresence("index.weights", input.indexWeights.has_value(),
                indexer && indexer->kind == Indexer::Kind::kDsa, "a Float32Array", "has a dsa indexer");
  if (input.selectedOut) checkPresence("selectedOut", true, indexer.has_value(), "", "has an indexer");
  if (input.selected) {
    if (input.selected->size() % tokens != 0) {
      fail(ErrorCode::kRange, "selected must have a length that is a multiple of the tokens, ", tokens,
           ", got ", input.selected->size());
    }
    sparse_.width = input.selected->size() / tokens;
  }
  if (!indexer) return;
  sparse_.width = indexer->width();
  checkSize("index.q", input.indexQ.value_or(Tensor{}).size(), tokens, indexer->heads, indexer->dim);
  if (input.indexWeights) checkSize("index.weights", input.indexWeights->size(), tokens, indexer->heads, 1);
  if (input.selectedOut && input.selectedOut->size() != tokens * sparse_.width) {
    fail(ErrorCode::kRange, "selectedOut must have length ", tokens * sparse_.width, " (", tokens,
         " tokens x ", sparse_.width, " keys), got ", input.selectedOut->size());
  }
}

}  // namespace pagewise
