// test/gguf/matrices.test.ts checks that the layouts written here are llama.cpp's.
#include <cmath>
#include <cstring>
#include <random>

#include "cpu/half.h"
#include "cpu/matrix_product.h"
#include "test/support/checks.h"
#include "test/support/graph_threads.h"

namespace pagewise::test {
namespace {

using cpu::MatrixType;

// A matrix with random scales, both as the kernel reads it and as plain weights.
class RandomMatrix {
 public:
  // A negative `code` gives each weight a random one. Codes count from the least.
  RandomMatrix(MatrixType type, int rows, int columns, int code = -1)
      : rows(rows), columns(columns), type_(type), code_(code), weights_(size_t{1} * rows * columns) {
    if (type == MatrixType::kQ8_0) {
      for (size_t at = 0; at < weights_.size(); at += 32) appendPlain(&weights_[at]);
      return;
    }
    const int width = type == MatrixType::kQ4_0 ? 32 : 256;
    const size_t size = width / cpu::kInputBlockColumns * cpu::stripBlockBytes(type);
    for (int row = 0; row < rows; row += cpu::kStripRows) {
      for (int column = 0; column < columns; column += width) {
        bytes_.resize(bytes_.size() + size);
        for (int lane = 0; lane < cpu::kStripRows; ++lane) {
          uint8_t* data = &bytes_[bytes_.size() - size];
          double* weights = &weights_[(row + lane) * columns + column];
          type == MatrixType::kQ4_0 ? fillSymmetric(data, lane, weights) : fillNested(data, lane, weights);
        }
      }
    }
  }

  Floats multiply(const cpu::MatrixKernel& kernel, const Floats& inputs, int threads = 1) const {
    const auto count = static_cast<int>(inputs.size() / columns);
    Floats outputs(size_t{1} * count * rows);
    const cpu::Matrix matrix{type_, reinterpret_cast<const std::byte*>(bytes_.data()), rows, columns};
    cpu::MatrixProduct product;
    runNodes(threads, 1, [&](cpu::Executor& executor, int /*node*/) {
      product.run(kernel, matrix, {count, inputs.data(), outputs.data()}, executor, threads);
    });
    return outputs;
  }

  // Of the outputs, against float64.
  double error(const cpu::MatrixKernel& kernel, const Floats& inputs) const {
    const Floats outputs = multiply(kernel, inputs);
    double wrong = 0;
    double size = 0;
    for (size_t i = 0; i < outputs.size(); ++i) {
      double sum = 0;
      for (int column = 0; column < columns; ++column)
        sum += weights_[i % rows * columns + column] * inputs[i / rows * columns + column];
      wrong += std::pow(outputs[i] - sum, 2);
      size += sum * sum;
    }
    return std::sqrt(wrong / size);
  }

  const int rows;
  const int columns;

 private:
  int nextCode(int codes = 16) { return (code_ < 0 ? static_cast<int>(random_() % 256) : code_) % codes; }

  // Writes a scale from 1/64 to 1 in f16.
  double nextScale(uint8_t* to) {
    const auto bits = static_cast<uint16_t>(0x2400 + random_() % 0x1800);
    std::memcpy(to, &bits, sizeof bits);
    return cpu::halfToFloat(bits);
  }

  static uint8_t& byteOf(uint8_t* lines, int lane, int index) {
    return lines[index / 8 * 64 + lane * 8 + index % 8];
  }

  void appendPlain(double* weights) {
    bytes_.resize(bytes_.size() + 2);
    const double scale = nextScale(&bytes_[bytes_.size() - 2]);
    for (int column = 0; column < 32; ++column) {
      const int code = nextCode(256) - 128;
      bytes_.push_back(static_cast<uint8_t>(code));
      weights[column] = scale * code;
    }
  }

  void fillSymmetric(uint8_t* data, int lane, double* weights) {
    const double scale = nextScale(data + 2 * lane);
    for (int column = 0; column < 32; ++column) {
      const int code = nextCode();
      byteOf(data + 16, lane, column % 16) |= (code ^ 8) << column / 16 * 4;
      weights[column] = scale * (code - 8);
    }
  }

  void fillNested(uint8_t* data, int lane, double* weights) {
    const double units[] = {nextScale(data + 2 * lane), nextScale(data + 16 + 2 * lane)};
    for (int block = 0; block < 8; ++block) {
      uint8_t* packed = data + 32 + 12 * block + lane % 4;
      double sizes[2] = {};
      for (const int which : {0, 1}) {
        const auto multiple = static_cast<int>(random_() % 64);
        packed[4 * which] |= lane < 4 ? multiple : multiple / 16 << 6;
        if (lane >= 4) packed[8] |= multiple % 16 << 4 * which;
        sizes[which] = units[which] * multiple;
      }
      for (int column = 0; column < 32; ++column) {
        const int code = nextCode();
        byteOf(data + 128, lane, block / 2 * 32 + column) |= code << block % 2 * 4;
        weights[block * 32 + column] = sizes[0] * code - sizes[1];
      }
    }
  }

  MatrixType type_;
  int code_;
  std::mt19937 random_{1};
  std::vector<uint8_t> bytes_;
  std::vector<double> weights_;
};

void forEachMatrixKernel(const std::function<void(const cpu::MatrixKernel&, MatrixType)>& check) {
  forEachIsa([&](const cpu::Isa& isa) {
    if (isa.target.matrices == nullptr) return;
    for (const MatrixType type : {MatrixType::kQ4_0, MatrixType::kQ4_K, MatrixType::kQ8_0}) {
      INFO("type ", static_cast<int>(type));
      check(*isa.target.matrices, type);
    }
  });
}

TEST_CASE("a matrix product loses only what rounding its inputs to 8 bits costs") {
  forEachMatrixKernel([](const cpu::MatrixKernel& kernel, MatrixType type) {
    const RandomMatrix matrix(type, 24, 512);
    Floats inputs = normals(100 * matrix.columns, 1);
    // A block's largest value, about 2.4, over 127 · √12 is 5.4e-3.
    CHECK_LT(matrix.error(kernel, inputs), 6e-3);
    // Whole numbers in blocks that reach 127 are their own codes.
    for (size_t i = 0; i < inputs.size(); ++i)
      inputs[i] = i % 32 == i / 32 % 32 ? -127 : std::round(20 * inputs[i]);
    CHECK_LT(matrix.error(kernel, inputs), 1e-6);
  });
}

TEST_CASE("no 16-bit sum of a matrix product overflows on the largest codes") {
  forEachMatrixKernel([](const cpu::MatrixKernel& kernel, MatrixType type) {
    for (const int code : {0, 255}) {
      for (const float input : {1.0F, -1.0F, 0x1p80F, -0x1p-80F})
        CHECK_LT(RandomMatrix(type, 8, 256, code).error(kernel, Floats(512, input)), 1e-6);
    }
  });
}

TEST_CASE("a token's product has the same bits beside any others, on any number of threads") {
  forEachMatrixKernel([](const cpu::MatrixKernel& kernel, MatrixType type) {
    const RandomMatrix matrix(type, 72, 256);
    const int tokens = 2 * cpu::kMatrixTileTokens + 1;
    const Floats inputs = normals(tokens * matrix.columns, 2);
    const Floats whole = matrix.multiply(kernel, inputs);
    for (const int count : {1, 2, 3, 4, 5, 6, 7, 13, cpu::kMatrixTileTokens + 9, tokens}) {
      INFO(count, " tokens");
      const Floats last(inputs.end() - count * matrix.columns, inputs.end());
      CHECK(matrix.multiply(kernel, last, 1 + count % 3) ==
            Floats(whole.end() - count * matrix.rows, whole.end()));
    }
  });
}

TEST_CASE("zeros give zeros, and an input that is not finite spoils its own token's product alone") {
  forEachMatrixKernel([](const cpu::MatrixKernel& kernel, MatrixType type) {
    const RandomMatrix matrix(type, 8, 256);
    for (const float bad : {NAN, INFINITY}) {
      Floats inputs(512);
      inputs[300] = bad;
      const Floats outputs = matrix.multiply(kernel, inputs);
      for (int i = 0; i < 16; ++i) CHECK((i < 8 ? outputs[i] == 0 : std::isnan(outputs[i])));
    }
  });
}

}  // namespace
}  // namespace pagewise::test
