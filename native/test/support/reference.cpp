#include "test/support/reference.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <string_view>

namespace pagewise::test {
namespace {

constexpr double kUnbounded = std::numeric_limits<double>::infinity();

Span visibleKeys(const LayerSpec& spec, const Tensors& tensors, int token, bool causal) {
  Span keys{spec.window == 0 ? 0 : std::max(0, token + 1 - spec.window), causal ? token + 1 : tensors.tokens};
  if (spec.attentionChunk != 0) keys.begin = token / spec.attentionChunk * spec.attentionChunk;
  for (const Span& span : tensors.media) {
    if (spec.bidirectionalMedia && span.begin <= token && token < span.end) keys.end = span.end;
  }
  return keys;
}

}  // namespace

Reference::Reference(const LayerSpec& spec, const Tensors& tensors, bool causal) : dim_(spec.kv.valueDim) {
  const float* query = tensors.q.data();
  for (int token = tensors.firstQuery; token < tensors.tokens; ++token) {
    for (int head = 0; head < spec.queryHeads; ++head, query += spec.kv.keyDim) {
      addRow(spec, tensors, query, head, visibleKeys(spec, tensors, token, causal));
    }
  }
}

void Reference::addRow(const LayerSpec& spec, const Tensors& tensors, const float* query, int head,
                       Span keys) {
  const KvShape& kv = spec.kv;
  const auto rowOf = [&](int key) {
    return size_t{1} * key * kv.kvHeads + head / (spec.queryHeads / kv.kvHeads);
  };
  const double sink = spec.sinks.empty() ? -kUnbounded : spec.sinks[head];
  double maximum = sink;
  std::vector<double> logits;
  for (int key = keys.begin; key < keys.end; ++key) {
    const float* k = &tensors.k[rowOf(key) * kv.keyDim];
    double dot = 0;
    for (int i = 0; i < kv.keyDim; ++i) dot += double{query[i]} * k[i];
    dot *= spec.scale;
    logits.push_back(spec.softcap == 0 ? dot : spec.softcap * std::tanh(dot / spec.softcap));
    maximum = std::max(maximum, logits.back());
  }

  std::vector<double> sums(dim_);
  double total = std::exp(sink - maximum);
  double squaredSize = 0;
  for (int key = keys.begin; key < keys.end; ++key) {
    const float* v = kv.valueInKey ? &tensors.k[rowOf(key) * kv.keyDim] : &tensors.v[rowOf(key) * dim_];
    const double weight = std::exp(logits[key - keys.begin] - maximum);
    total += weight;
    for (size_t i = 0; i < dim_; ++i) {
      const double term = weight * v[i];
      sums[i] += term;
      squaredSize += term * term;
    }
  }
  for (const double sum : sums) out_.push_back(sum / total);
  squaredSizes_.push_back(squaredSize / (total * total));
}

double Reference::squaredError(std::span<const float> out, size_t row) const {
  if (out.size() != out_.size()) return kUnbounded;
  double sum = 0;
  for (size_t i = row * dim_; i < (row + 1) * dim_; ++i) sum += (out[i] - out_[i]) * (out[i] - out_[i]);
  return std::isnan(sum) ? kUnbounded : sum;
}

double Reference::error(std::span<const float> out) const {
  double error = 0;
  double size = 0;
  for (size_t row = 0; row < squaredSizes_.size(); ++row) error += squaredError(out, row);
  for (const double value : out_) size += value * value;
  return std::sqrt(error / size);
}

double Reference::worstRowError(std::span<const float> out) const {
  double worst = out_.empty() ? kUnbounded : 0;
  for (size_t row = 0; row < squaredSizes_.size(); ++row) {
    worst = std::max(worst, squaredError(out, row) / squaredSizes_[row]);
  }
  return std::sqrt(worst);
}

bool roundsQueriesToBf16(const Layer& layer) {
  return std::string_view(layer.kernel.keys.instruction.name) == "vdpbf16ps";
}

// A logit's absolute error is its weight's relative error. Each term below is the RMS of one rounding, and
// the worst of the suite's million rows stays within 6 of those.
double rowTolerance(const Layer& layer) {
  constexpr double kF32 = 1.5e-6;  // a chain of up to 1024 multiply-adds, and the exponential
  constexpr double kBf16 = 1.7e-3;
  constexpr double kInt8 = 5.4e-3;  // a block's largest value, about 2.4, over 127 · √12
  constexpr double kInt16 = kInt8 * 127 / 32767;
  const std::string_view keys = layer.kernel.keys.instruction.name;
  double rms = kF32;
  if (keys.starts_with("mma.")) {
    // Queries and weights are rounded to 16 bits, and so are the values that q8_0 decodes to.
    const int roundings = 2 + hasBlocks(layer.kv.keyType) + hasBlocks(layer.kv.valueType);
    return 6 * (rms + roundings * (keys == "mma.bf16" ? kBf16 : kBf16 / 8));
  }
  const auto takesBytes = [](std::string_view name) { return name == "vpdpbusd" || name == "sdot"; };
  if (hasBlocks(layer.kv.keyType)) rms += takesBytes(keys) ? kInt8 : kInt16;
  if (hasRowScale(layer.kv.keyType)) {
    // A whole query's largest value is up to about 3.4. With 16 bits, its codes have an L2 norm of at most
    // 46,000.
    rms += takesBytes(keys) ? kInt8 * 3.4 / 2.4 : std::max(kInt16, std::sqrt(layer.kv.keyDim / 12.0) / 46000);
  }
  if (roundsQueriesToBf16(layer)) rms += kBf16;
  const std::string_view values = layer.kernel.values.instruction.name;
  if (values == "vdpbf16ps") rms += kBf16;
  if (hasRowScale(layer.kv.valueType)) {
    // A block's weights are rounded in steps of their largest or of their L2 norm, after a rougher
    // exponential.
    rms += std::sqrt(cpu::kBlockKeys / 12.0) / (takesBytes(values) ? 255 : 32700) + 7e-5;
  } else if (values == "vpmaddwd" || values == "vpdpwssd") {
    // A block's weights are rounded in steps of its largest. Unsigned codes are about 2.2 times their values.
    rms += std::sqrt(cpu::kBlockKeys / 12.0) / 32767 * (storesMinimum(layer.kv.valueType) ? 2.2 : 1);
  }
  return 6 * rms;
}

}  // namespace pagewise::test
