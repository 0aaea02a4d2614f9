#pragma once

#include <algorithm>
#include <cmath>

#include "attention/tensor_checks.h"

namespace pagewise {

// Writes and reads a layer's rows of K, or of V, in pages that the CPU can reach.
class RowCodec {
 public:
  // A token-major page can be cut short to `slots`.
  RowCodec(const Layer& layer, cpu::Role role, int slots = kPageTokens)
      : format_(role == cpu::Role::kKey ? layer.keyFormat() : layer.valueFormat()),
        target_(*layer.target),
        becomesHalves_(layer.kernel.multipliesHalves && isQuantised(format_.type)),
        rotation_(role == cpu::Role::kKey ? layer.keyRotation : layer.valueRotation),
        offset_(role == cpu::Role::kKey ? 0 : layer.kv.keyBytes() / kPageTokens * slots),
        headBytes_(layer.kv.headBytes() / kPageTokens * slots) {}

  // The largest magnitude that can be written. A rotation can gather a whole row's magnitude in one column.
  float largest() const {
    // Rounding a block's scale can raise its largest value a little.
    if (becomesHalves_) return kHalfMax * (1 - 0x1p-9F);
    return infoOf(format_.type).largest / std::sqrt(std::max(1.0F, 2.0F * static_cast<float>(rotation_)));
  }

  void write(const float* values, std::byte* page, int head, int slot) const {
    float rotated[kMaxHeadDim];
    if (rotation_ != 0) {
      std::copy_n(values, format_.dim, rotated);
      target_.rotate(rotated, format_.dim, rotation_);
      values = rotated;
    }
    EncodedRow row;
    target_.encoders[static_cast<int>(format_.type)](values, format_, row);
    cpu::insertRow(format_, row, page + placeOf(head), slot);
  }

  void read(const std::byte* page, int head, int slot, float* values) const {
    EncodedRow row;
    cpu::extractRow(format_, page + placeOf(head), slot, row);
    cpu::decodeRow(format_, row, values);
    if (rotation_ != 0) target_.rotate(values, format_.dim, rotation_);
  }

  void copy(const std::byte* from, int fromSlot, std::byte* to, int toSlot, int head) const {
    EncodedRow row;
    cpu::extractRow(format_, from + placeOf(head), fromSlot, row);
    cpu::insertRow(format_, row, to + placeOf(head), toSlot);
  }

  // Writes tokens [index, index + count) of a batch's tensor into one page.
  void writeTokens(const Tensor& tensor, size_t index, int count, std::byte* page, int slot) const {
    check(tensor, index, count);
    float widened[kMaxHeadDim];
    for (int head = 0; head < tensor.heads; ++head) {
      for (int i = 0; i < count; ++i)
        write(loadHead(target_, tensor, index + i, head, widened), page, head, slot + i);
    }
  }

  // Writes some heads of one token into a page of one slot that starts with the first of them.
  void writeHeads(const Tensor& tensor, size_t token, Span heads, std::byte* page) const {
    check(tensor, token, 1);
    float widened[kMaxHeadDim];
    for (int head = heads.begin; head < heads.end; ++head)
      write(loadHead(target_, tensor, token, head, widened), page, head - heads.begin, 0);
  }

 private:
  void check(const Tensor& tensor, size_t first, size_t tokens) const {
    checkValues(target_, format_.role == cpu::Role::kKey ? "k" : "v", tensor, first, tokens, largest(),
                becomesHalves_ ? "q8_0 on the GPU" : infoOf(format_.type).name);
  }

  size_t placeOf(int head) const { return head * headBytes_ + offset_; }

  cpu::RowFormat format_;
  const cpu::Target& target_;
  bool becomesHalves_;
  int rotation_;
  size_t offset_;
  size_t headBytes_;
};

}  // namespace pagewise
