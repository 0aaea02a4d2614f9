// The recorded cases: NAME.json describes the tensors in NAME.safetensors.
#pragma once

#include <map>

#include "test/support/tensors.h"

namespace pagewise::test {

struct RecordedLayer {
  std::string name;
  LayerSpec spec;
  Tensors tensors;
  Floats out;
};

// The layers of every attention case that has its tensors and no indexer.
std::vector<RecordedLayer> denseLayers();

struct RecordedRope {
  std::string name;
  LayerSpec spec;
  Tensors rotated;
  std::map<int, Floats> shifted;  // by distance
};

std::vector<RecordedRope> ropeCases();

struct RecordedQuant {
  int rows;
  int columns;
  Floats input;
  std::vector<uint8_t> bytes;
  Floats dequantised;
};

RecordedQuant quantCase(KvType type);

}  // namespace pagewise::test
