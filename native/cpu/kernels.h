// What an instruction set provides. Only plain data crosses this boundary: see kv_type.h.
#pragma once

#include "cpu/matrix_kernel.h"
#include "cpu/page_layout.h"

namespace pagewise::cpu {

// The softmax takes keys in blocks that start at multiples of this, whatever the batch.
constexpr int kBlockPages = 4;
constexpr int kBlockKeys = kBlockPages * kPageTokens;
constexpr int kMaxLanes = 16;
constexpr int kTileRows = 192;  // the most that a block has

// A row's running maximum before it has seen a key. Finite, so that subtracting it never gives NaN.
constexpr float kNoMaximum = -0x1.fffffep127F;

struct KeyRange {
  int begin;
  int end;
};

// Up to this many rows, a block takes about as long to read as to multiply, so the products prefetch a line
// for each that they use. With more rows that would come in bursts, which stall.
constexpr int kStreamingRows = 18;

// Ranges of memory to prefetch a few lines at a time, between register tiles.
struct PrefetchRanges {
  const std::byte* const* starts;
  int count;
  int bytes;  // of each
};

// One block of one KV head against a tile of query rows. Positions count from the block's first key.
struct Block {
  const std::byte* pages[kBlockPages];  // the head's K; only pages in [firstPage, endPage) are set
  const std::byte* ahead[kBlockPages];  // the same for what is read next, to prefetch line for line
  PrefetchRanges ranges;                // in a dense layer, only P·V prefetches these
  size_t valuesAt;                      // from K to V
  int firstPage;
  int endPage;
  int writtenKeys;  // slots from here on hold stale bytes
  int keyDim;
  int valueDim;

  int rows;
  const KeyRange* visible;  // per row; neither bound decreases from one row to the next
  float* queries;           // rows * queryStride words, as `KeyKernel::packQuery` arranges them
  size_t queryStride;
  float scale;
  float softcap;  // 0 for none

  float* scores;    // [rows][kBlockKeys]: logits in base 2, then their weights
  float* maxima;    // [rows], running; kMaxLanes more must be there
  float* sums;      // [rows][kMaxLanes], running, not yet added across the lanes
  float* rescales;  // [rows], in whole vectors: what this block's new maximum does to earlier sums
  float* outputs;   // [rows][outputStride], running
  size_t outputStride;
  std::byte* stage;  // kStageBytes of scratch, aligned to a line
};

constexpr size_t kStageBytes = size_t{kBlockKeys} * kMaxHeadDim * sizeof(float);

// The softmax over some keys, not yet divided by its sum. The weighted values follow it in memory.
struct alignas(64) Partial {
  float maximum;
  float sum;
};

// What a product multiplies with.
struct Instruction {
  const char* name;
  // Runs the instruction in a bare loop, for limits.h to time. The result only keeps the work from being
  // optimised away.
  float (*repeat)(size_t rounds, float word);
  int operationsPerRound;  // multiplications and additions
};

struct KeyKernel {
  Instruction instruction;
  void (*packQuery)(const Block& block, int row, const float* query);
  void (*score)(const Block& block);
  // Whether it reads pages without converting them, so that splitting a block's rows among calls costs
  // nothing.
  bool readsInPlace = false;
};

struct ValueKernel {
  Instruction instruction;
  void (*softmaxBlock)(const Block& block);  // turns scores into the weights that `accumulate` takes
  void (*accumulate)(const Block& block);
  bool readsInPlace = false;
};

struct SoftmaxKernel {
  float (*total)(const float* sums);
  // `width` is a multiple of 16.
  void (*merge)(Partial& into, const Partial& next, int width);
  // Returns false unless every output is finite. `sink` is in base 2, and kNoMaximum for none.
  bool (*finish)(const Partial& partial, float sink, int dim, float* out);
};

// Up to 16 rows, laid out as in row_bytes.h, on their way into an f32 panel of V.
struct Gather {
  const std::byte* const* rows;
  const std::byte* const* ahead;  // as many rows to prefetch
  int count;
  int firstColumn;  // a multiple of 32
  int endColumn;
  float* panel;  // a last strip of 8 columns is filled up with zeros
};

constexpr int kScatteredRows = 8;

// The products on `writtenKeys` rows as in row_bytes.h, in place of pages. The block has f32 queries, head
// sizes that are multiples of 32, and kScatteredRows rows or half as many.
struct ScatteredKernel {
  void (*score)(const Block& block, const std::byte* const* keys);
  void (*accumulate)(const Block& block, const std::byte* const* values);
};

struct SparseKernel {
  ScatteredKernel scattered[kKvTypeCount];
  void (*gather[kKvTypeCount])(const Gather& gather);
  // Makes an f32 panel of V into one of K, in place.
  void (*transpose)(float* panel, int strips);
  // ranks[key] = Σ weights[head] * max(0, scores[head][key]), over a block's keys. Null weights are ones.
  void (*sumHeads)(const float* scores, int heads, const float* weights, float* ranks);
};

// One token of one head of the gated delta rule, whose state S has a row for each value column:
// S *= decay; S += rate * (value - S key) keyᵀ; output = scale * S query.
struct DeltaToken {
  const float* query;
  const float* key;
  const float* value;
  float decay;
  float rate;
  float scale;
  float* output;
};

constexpr int kDeltaTokens = 8;  // the most in one call

constexpr int kSquare = kMaxLanes;
constexpr int kTaps = 4;

// Of a model's layers. Sizes are multiples of kMaxLanes, and strides count floats.
struct SmallOperators {
  // The two states may be one.
  void (*deltaRule)(const float* previous, float* next, int dim, const DeltaToken* tokens, int count);
  // An RMS norm, which may be in place. Null weights are ones.
  void (*normalise)(const float* values, const float* weights, int count, float epsilon, float* to);
  // These two take kSquare rows and columns.
  void (*transpose)(const float* from, size_t fromStride, float* to, size_t toStride);
  // to[token][channel] = Σ from[channel][token + tap] * taps[channel][tap], added in order and not fused.
  void (*convolve)(const float* from, size_t fromStride, const float* taps, float* to, size_t toStride);
  // to = scale * Σ values[row] * sigmoid(gates[row]), over rows of `count` that follow each other.
  void (*mixGated)(const float* values, const float* gates, int rows, int count, float scale, float* to);
  // to = values * scale + base
  void (*addScaled)(const float* values, float scale, const float* base, int count, float* to);
};

using Encoder = void (*)(const float* values, const RowFormat& format, EncodedRow& row);
// From finite f16 or bf16 values.
using Widener = void (*)(const std::byte* from, int dim, float* values);

// Arrays are indexed by KvType. K and V are separate entries, so code grows with their sum. An extension of
// an instruction set fills in only what it improves.
struct Target {
  KeyKernel keys[kKvTypeCount];
  ValueKernel values[kKvTypeCount];
  ValueKernel valuesInKeys[kKvTypeCount];
  Encoder encoders[kKvTypeCount];
  Widener wideners[kKvTypeCount];
  SoftmaxKernel softmax;
  SparseKernel sparse;
  WeightKernel weights[kWeightTypeCount];  // by GGUF's number; empty for the types that llama.cpp multiplies
  SmallOperators operators;                // where there are kernels for weights
  // Multiplies each `size` values by the orthogonal Hadamard matrix, which is its own inverse. `size` is a
  // power of two from 8 that divides `dim`. Every instruction set gives the same bits.
  void (*rotate)(float* values, int dim, int size);
  bool (*allWithin)(const float* values, size_t count, float largest);
  // Only reads a multiple of 256 bytes, for limits.h to time.
  float (*readBytes)(const std::byte* data, size_t bytes);
};

}  // namespace pagewise::cpu
