// Products with quantised weights. A token is rounded to 8 bits, with a scale for each slice. Each group of
// columns then gives one exact integer, which is scaled and added to its row.
#pragma once

#include "cpu/kernel/matrix_sums.h"
#include "cpu/kernel/weight_unpackers.h"

namespace pagewise::cpu::PAGEWISE_TARGET {

template <class Sums, int kZero, int kGroups>
void roundInputs(const float* values, int slices, std::byte* to, size_t stride) {
  for (; slices > 0; --slices, values += kSliceColumns, to += stride) {
    Floats vectors[kSliceColumns / kLanes];
    Floats largest = splat(0x1p-100F);  // which keeps the reciprocal finite
    Floats zeros = splat(0);            // or NaN, where a value is not finite
    for (int i = 0; i < kSliceColumns / kLanes; ++i) {
      vectors[i] = loadFloats(values + i * kLanes);
      largest = max(magnitude(vectors[i]), largest);
      zeros = mulAdd(vectors[i], splat(0), zeros);
    }
    // `min` makes NaN infinite, which `maxOf` cannot lose, and the scale is then NaN.
    const float most = maxOf(min(add(largest, zeros), splat(__builtin_inff())));
    for (Floats& vector : vectors) vector = mul(vector, splat(INT8_MAX / most));
    int8_t codes[kSliceColumns];
    storeRounded(codes, vectors);
    auto& input = *reinterpret_cast<typename Sums::Input*>(to);
    input.scale = most * (1.0F / INT8_MAX) + 0 * most;
    Sums::prepare(input, codes, kZero, kGroups);
  }
}

// What the arithmetic depends on. Types that agree in it share their register tiles.
struct SliceForm {
  bool hasStart;
  int groups;
  bool hasMinima;
};

template <class Type>
constexpr SliceForm kFormOf{Type::kCoding.zero != 0, Type::kCoding.groups, Type::kCoding.hasMinima};

// A slice of a strip that is unpacked as it is read, for a few tokens.
template <class Sums, class Type>
struct PackedSlice {
  Type weights;
  int slice;

  PAGEWISE_INLINE auto operand(int i) const { return Sums::operand(weights.codes(slice, i)); }
  PAGEWISE_INLINE Floats scale(int group) const { return weights.scale(slice, group); }
  PAGEWISE_INLINE Floats minimum(int group) const { return weights.minimum(slice, group); }
};

// One that is unpacked beforehand, for many.
template <class Sums>
struct UnpackedSlice {
  typename Sums::Operand operands[kSliceWords];
  Floats scales[2];
  Floats minima[2];
  Words crossed;

  template <class Type>
  PAGEWISE_INLINE void unpack(const Type& weights, int slice) {
    if constexpr (Sums::kCrosses) crossed = splatWord(0);
    PAGEWISE_UNROLL
    for (int i = 0; i < kSliceWords; ++i) {
      operands[i] = Sums::operand(weights.codes(slice, i));
      if constexpr (Sums::kCrosses) crossed = dotPairs(crossed, operands[i].even, operands[i].odd);
    }
    PAGEWISE_UNROLL
    for (int group = 0; group < Type::kCoding.groups; ++group) {
      scales[group] = weights.scale(slice, group);
      if constexpr (Type::kCoding.hasMinima) minima[group] = weights.minimum(slice, group);
    }
  }

  PAGEWISE_INLINE auto operand(int i) const { return operands[i]; }
  PAGEWISE_INLINE Floats scale(int group) const { return scales[group]; }
  PAGEWISE_INLINE Floats minimum(int group) const { return minima[group]; }
};

// The register tile: adds one group of a slice to sums[token * kBandStrips + strip].
template <class Sums, SliceForm kForm, int kTokens, class Slice>
PAGEWISE_INLINE void addGroup(Floats* sums, const Slice* strips, const typename Sums::Input* inputs,
                              int group) {
  constexpr int kWords = kSliceWords / kForm.groups;
  Words integers[kTokens][kTileStrips];
  if constexpr (kForm.hasStart) {
    forEachVector(integers, [&](Words& integer, int token, int row) {
      integer = broadcastWord(inputs[token].starts + group + Sums::kCrosses);
      if constexpr (Sums::kCrosses) integer = subWords(integer, strips[row / kLanes].crossed);
    });
  }
  PAGEWISE_UNROLL
  for (int i = 0; i < kWords; ++i) {
    typename Sums::Operand codes[kTileStrips];
    PAGEWISE_UNROLL
    for (int strip = 0; strip < kTileStrips; ++strip)
      codes[strip] = strips[strip].operand(group * kWords + i);
    PAGEWISE_UNROLL
    for (int token = 0; token < kTokens; ++token) {
      const auto columns = Sums::columns(inputs[token], group * kWords + i);
      PAGEWISE_UNROLL
      for (int strip = 0; strip < kTileStrips; ++strip) {
        Words& integer = integers[token][strip];
        if constexpr (kForm.hasStart) {
          integer = Sums::add(integer, codes[strip], columns);
        } else {
          integer = i == 0 ? Sums::first(codes[strip], columns) : Sums::add(integer, codes[strip], columns);
        }
      }
    }
  }
  // One strip at a time, so that only its scales take registers.
  PAGEWISE_UNROLL
  for (int strip = 0; strip < kTileStrips; ++strip) {
    if (kTokens * kTileStrips > 8) forgetMemory();
    const Floats scale = strips[strip].scale(group);
    Floats minimum{};
    if constexpr (kForm.hasMinima) minimum = strips[strip].minimum(group);
    PAGEWISE_UNROLL
    for (int token = 0; token < kTokens; ++token) {
      Floats product = mul(toFloats(Sums::finish(integers[token][strip])), scale);
      if constexpr (kForm.hasMinima)
        product = mulAdd(minimum, splat(inputs[token].minusSums[group]), product);
      Floats& sum = sums[token * kBandStrips + strip];
      sum = mulAdd(product, splat(inputs[token].scale), sum);
    }
  }
}

// Calls visit(slice) for each slice of a block, in unrolled runs, within which the shifts are constants.
template <class Type, int kRun, class Visit>
PAGEWISE_INLINE void overSlices(Visit visit) {
  constexpr int kSlices = Type::kFormat.blockColumns / kSliceColumns;
  constexpr int kAtOnce = lesser(kSlices, kRun);
#pragma GCC unroll 1
  for (unsigned run = 0; run < kSlices / kAtOnce; ++run) {
    PAGEWISE_UNROLL
    for (int i = 0; i < kAtOnce; ++i) visit(static_cast<int>(run * kAtOnce + i));
  }
}

template <class Sums, class Type, int kTokens>
void addBlockToFew(Floats* sums, const std::byte* block, const std::byte* inputs, int /*tokens*/,
                   bool streams) {
  constexpr int kSlices = Type::kFormat.blockColumns / kSliceColumns;
  for (int first = 0; first < stripsBound(); first += kTileStrips) {
    // One token's time goes on unpacking, unless the vectors are so wide that it waits for memory.
    overSlices<Type, kTokens == 1 && !kVectorIsLine ? kSlices : 1>(
        [&](int slice) __attribute__((always_inline)) {
          prefetchPart<Type, kBandStrips / kTileStrips * kSlices>(
              block, first / kTileStrips * kSlices + slice, streams);
          PackedSlice<Sums, Type> strips[kTileStrips];
          for (int i = 0; i < kTileStrips; ++i) strips[i] = {stripOf<Type>(block, first + i), slice};
          PAGEWISE_UNROLL
          for (int group = 0; group < Type::kCoding.groups; ++group) {
            addGroup<Sums, kFormOf<Type>, kTokens>(
                sums + first, strips, reinterpret_cast<const typename Sums::Input*>(inputs) + slice * kTokens,
                group);
          }
          // Or GCC loads the inputs once for all strips, and spills them.
          forgetMemory();
        });
  }
}

template <class Sums, SliceForm kForm>
PAGEWISE_NOINLINE void addSliceToMany(Floats* sums, const UnpackedSlice<Sums>* strips,
                                      const typename Sums::Input* inputs, int tokens) {
  overTokens<Sums::kTokens>(tokens, [&](auto count, int first) __attribute__((always_inline)) {
    for (int i = 0; i < stripsBound() / kTileStrips * kForm.groups; ++i) {
      const int strip = i / kForm.groups * kTileStrips;
      addGroup<Sums, kForm, decltype(count)::value>(sums + first * kBandStrips + strip, strips + strip,
                                                    inputs + first, i % kForm.groups);
      forgetMemory();
    }
  });
}

template <class Sums, class Type>
void addBlockToMany(Floats* sums, const std::byte* block, const std::byte* inputs, int tokens, bool streams) {
  constexpr int kSlices = Type::kFormat.blockColumns / kSliceColumns;
#pragma GCC unroll 1
  for (int slice = 0; slice < kSlices; ++slice) {
    UnpackedSlice<Sums> strips[kBandStrips];
#pragma GCC unroll 1
    for (int strip = 0; strip < kBandStrips; ++strip) {
      prefetchPart<Type, kBandStrips * kSlices>(block, slice * kBandStrips + strip, streams);
      strips[strip].unpack(stripOf<Type>(block, strip), slice);
    }
    addSliceToMany<Sums, kFormOf<Type>>(
        sums, strips, reinterpret_cast<const typename Sums::Input*>(inputs) + slice * tokens, tokens);
  }
}

constexpr int kFewTokens = 4;

template <class Sums, class Type>
void multiplyCodes(const MatrixTile& tile) {
  AddBlock add = addBlockToMany<typename Sums::ForManyTokens, Type>;
  if (tile.tokens <= kFewTokens)
    withCount<kFewTokens>(tile.tokens,
                          [&](auto count) { add = addBlockToFew<Sums, Type, decltype(count)::value>; });
  multiplyBands(tile, Type::kFormat, sizeof(typename Sums::Input), add);
}

template <class Sums, class Type>
constexpr void addType(Target& target) {
  target.weights[Type::kFormat.type] = {Type::kFormat, sizeof(typename Sums::Input),
                                        roundInputs<Sums, Type::kCoding.zero, Type::kCoding.groups>,
                                        multiplyCodes<Sums, Type>};
}

// `Dot` is the set's VNNI, if it has that.
template <class Dot, class... Types>
constexpr void addTypes(Target& target) {
  const auto add = [&]<class Type>(Type* /*type*/) {
    if constexpr (requires { Dot::kInstruction; }) {
      addType<QuadSums<Dot>, Type>(target);
    } else if constexpr (ShortSums::holds(Type::kCoding.reach, Type::kCoding.groups)) {
      addType<ShortSums, Type>(target);
    } else {
      addType<WideSums, Type>(target);
    }
  };
  (add(static_cast<Types*>(nullptr)), ...);
}

template <class Dot = void>
constexpr void addQuantisedWeights(Target& target) {
  addTypes<Dot, Q4_0, Q4_1, Q5_0, Q5_1, Q8_0, Q2_K, Q3_K, Q4_K, Q5_K, Q6_K, IQ4_NL, IQ4_XS, MXFP4>(target);
}

}  // namespace pagewise::cpu::PAGEWISE_TARGET
