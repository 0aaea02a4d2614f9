#include "attention/backend.h"

#include <utility>

namespace pagewise {

void Backend::writeAndAttend(const Queries& queries, const WriteCall& write, const AttendCall& call,
                             const Workers& workers) const {
  queries.check(workers);
  writeKv(write, workers);
  pagewise::attend(call, workers);
}

Layer layerOn(const Backend& backend, LayerSpec spec, const cpu::Isa& isa, bool readDensely,
              std::string fallback) {
  const KvShape kv = spec.kv;
  const Kernel kernel = backend.kernelFor(spec, isa, readDensely);
  return {std::move(spec),
          &backend,
          kernel,
          &isa.target,
          rotationFor(kv, kv.keyType, kv.keyDim),
          rotationFor(kv, kv.valueType, kv.valueDim),
          std::move(fallback)};
}

}  // namespace pagewise
