// GGUF's types of weights, read one value at a time. test/gguf/matrices.test.ts checks them against
// llama.cpp.
#pragma once

#include <cstdint>
#include <functional>
#include <vector>

namespace pagewise::test {

struct WeightType {
  const char* name;
  int id;
  int blockColumns;
  int blockBytes;
  // Makes a block of any bytes into one with moderate weights.
  std::function<void(uint8_t* block)> tame;
  std::function<double(const uint8_t* block, int column)> weight;

  bool isQuantised() const { return blockColumns > 1; }
};

const std::vector<WeightType>& weightTypes();

}  // namespace pagewise::test
