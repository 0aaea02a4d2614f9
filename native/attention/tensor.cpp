#include "attention/tensor.h"

#include <cstring>

#include "error.h"

namespace pagewise {

void writeHead(const cpu::Target& target, const float* values, const OutTensor& out, size_t token, int head) {
  const KvTypeInfo type = infoOf(out.type);
  if (!target.allWithin(values, out.dim, type.largest)) {
    fail(ErrorCode::kRange, "out must have a type that holds the result, but that for token ", token,
         ", head ", head, " is too large for ", type.name);
  }
  EncodedRow row;
  target.encoders[static_cast<int>(out.type)](values, {cpu::Role::kValue, out.type, out.dim}, row);
  std::memcpy(out.at(token, head), &row, rowBytes(out.type, out.dim));
}

}  // namespace pagewise
