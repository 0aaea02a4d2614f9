#include <cmath>
#include <random>

#include "cpu/matrix_product.h"
#include "test/support/checks.h"
#include "test/support/graph_threads.h"
#include "test/support/weight_types.h"

namespace pagewise::test {
namespace {

struct TypeUnderTest {
  const WeightType& type;
  const cpu::WeightKernel& kernel;
  bool roundsToBf16;
};

// Token i takes matrix i % count.
class RandomMatrices {
 public:
  // With a `fill`, every byte but the scales is that.
  RandomMatrices(const TypeUnderTest& tested, int rows, int columns, int count = 1, int fill = -1)
      : rows(rows), columns(columns), type_(tested.type) {
    const size_t rowBytes = size_t{1} * columns / type_.blockColumns * type_.blockBytes;
    bytes_.resize(rowBytes * rows * count);
    std::minstd_rand random(1);
    for (uint8_t& byte : bytes_) byte = fill < 0 ? random() >> 8 : fill;
    for (size_t at = 0; at < bytes_.size(); at += type_.blockBytes) type_.tame(&bytes_[at]);
    stack_ = {&tested.kernel,
              {reinterpret_cast<const std::byte*>(bytes_.data()), rowBytes, rows, columns},
              count,
              rowBytes * rows};
    packed_.resize(stack_.bandBytes() * stack_.bands() * count);
    for (int band = 0; band < stack_.bands() * count; ++band)
      stack_.pack(band, &packed_[band * stack_.bandBytes()]);
  }

  Floats multiply(const Floats& inputs, int threads = 1, bool isPacked = true, bool hasSameInputs = false) {
    Floats outputs(inputs.size() / columns * rows, NAN);
    std::vector<cpu::MatrixProduct::Token> tokens(outputs.size() / rows);
    for (size_t i = 0; i < tokens.size(); ++i)
      tokens[i] = {static_cast<int>(i % stack_.count), &inputs[i * columns], &outputs[i * rows]};
    stack_.packed = isPacked ? packed_.data() : nullptr;
    runNodes(threads, 1, [&](cpu::Executor& executor, int /*node*/) {
      product->run(stack_, tokens, hasSameInputs, executor, threads);
    });
    return outputs;
  }

  // Of the outputs, against float64.
  double error(const Floats& inputs) {
    const Floats outputs = multiply(inputs);
    double wrong = 0;
    double size = 0;
    std::vector<double> weights(columns);
    for (int row = 0; row < rows * stack_.count; ++row) {
      for (int column = 0; column < columns; ++column) {
        const uint8_t* block =
            &bytes_[row * stack_.first.stride + column / type_.blockColumns * type_.blockBytes];
        weights[column] = type_.weight(block, column % type_.blockColumns);
      }
      for (size_t token = row / rows; token < outputs.size() / rows; token += stack_.count) {
        const float* input = &inputs[token * columns];
        const double* weight = weights.data();
        double sum = 0;
        for (int column = 0; column < columns; ++column) sum += weight[column] * input[column];
        wrong += std::pow(outputs[token * rows + row % rows] - sum, 2);
        size += sum * sum;
      }
    }
    return wrong == 0 ? 0 : std::sqrt(wrong / size);
  }

  const int rows;
  const int columns;
  std::shared_ptr<cpu::MatrixProduct> product = std::make_shared<cpu::MatrixProduct>();

 private:
  const WeightType& type_;
  std::vector<uint8_t> bytes_;
  std::vector<std::byte> packed_;
  cpu::MatrixStack stack_{};
};

// Each kernel once, although several sets share it.
void forEachWeightKernel(const std::function<void(const TypeUnderTest&)>& check) {
  for (const WeightType& type : weightTypes()) {
    INFO("type: ", std::string(type.name));
    std::vector<decltype(cpu::WeightKernel::multiply)> checked{nullptr};
    for (const cpu::Isa* isa : options().alreadyTested)
      checked.push_back(isa->target.weights[type.id].multiply);
    forEachIsa([&](const cpu::Isa& isa) {
      const cpu::WeightKernel& kernel = isa.target.weights[type.id];
      CHECK_EQ(kernel.multiply != nullptr, isa.name.starts_with("avx"));
      if (std::ranges::find(checked, kernel.multiply) != checked.end()) return;
      checked.push_back(kernel.multiply);
      check({type, kernel, isa.name == "avx512bf16" && type.name == std::string("bf16")});
    });
  }
}

// Rows of floats need not be whole slices.
int columnsFor(const WeightType& type) { return type.isQuantised() ? 2 * type.blockColumns : 77; }

TEST_CASE("every type of weights that has a kernel is tested") {
  forEachIsa([](const cpu::Isa& isa) {
    for (int id = 0; id < cpu::kWeightTypeCount; ++id) {
      if (isa.target.weights[id].multiply != nullptr)
        CHECK(std::ranges::count(weightTypes(), id, &WeightType::id) == 1);
    }
  });
}

TEST_CASE("a matrix product loses only what rounding its inputs costs") {
  forEachWeightKernel([](const TypeUnderTest& tested) {
    RandomMatrices matrices(tested, 35, columnsFor(tested.type), 2);
    Floats inputs = normals(size_t{60} * matrices.columns, 1);
    // A slice's largest value, about 2.4, over 127 · √12 is 5.4e-3. bf16's steps of up to 2^-7 cost 2.3e-3 at
    // most.
    CHECK_LT(matrices.error(inputs), tested.type.isQuantised() ? 6e-3 : tested.roundsToBf16 ? 2.3e-3 : 1e-6);
    // Whole numbers in slices that reach 127 are their own codes.
    for (size_t i = 0; i < inputs.size(); ++i)
      inputs[i] = i % 32 == i / 32 % 32 ? -127 : std::round(20 * inputs[i]);
    CHECK_LT(matrices.error(inputs), 1e-6);
  });
}

TEST_CASE("no 16-bit sum of a matrix product overflows on the largest codes") {
  forEachWeightKernel([](const TypeUnderTest& tested) {
    if (!tested.type.isQuantised()) return;
    for (const int fill : {0x00, 0x7f, 0x80, 0xff}) {
      RandomMatrices matrix(tested, 1, tested.type.blockColumns, 1, fill);
      for (const float input : {1.0F, -1.0F, 0x1p80F, -0x1p-80F}) {
        for (const size_t tokens : {1, 5})
          CHECK_LT(matrix.error(Floats(tokens * matrix.columns, input)), 1e-6);
      }
    }
  });
}

TEST_CASE("a token's product has the same bits beside any others, on any threads, packed or not") {
  forEachWeightKernel([](const TypeUnderTest& tested) {
    RandomMatrices matrix(tested, 72, columnsFor(tested.type));
    const int tokens = cpu::kMatrixTileTokens + 9;
    const Floats inputs = normals(size_t{1} * tokens * matrix.columns, 2);
    const Floats whole = matrix.multiply(inputs);
    for (const int count : {1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12}) {
      INFO(count, " tokens");
      const Floats last(inputs.end() - count * matrix.columns, inputs.end());
      CHECK(matrix.multiply(last, options().small ? 1 : 1 + count % 3, count != 5) ==
            Floats(whole.end() - count * matrix.rows, whole.end()));
    }
  });
}

TEST_CASE("rounded inputs are shared only between types that take them in one form") {
  const auto product = std::make_shared<cpu::MatrixProduct>();
  const Floats inputs = normals(size_t{2} * 256, 3);
  forEachWeightKernel([&](const TypeUnderTest& tested) {
    RandomMatrices matrix(tested, 1, 256);
    const Floats expected = matrix.multiply(inputs);
    matrix.product = product;
    CHECK(matrix.multiply(inputs, 1, true, true) == expected);
    CHECK(matrix.multiply(Floats(inputs.size()), 1, true, true) == expected);
  });
}

TEST_CASE("zeros give zeros, and an input that is not finite spoils its own token's product alone") {
  forEachWeightKernel([](const TypeUnderTest& tested) {
    RandomMatrices matrix(tested, 8, 256);
    for (const float bad : {NAN, INFINITY}) {
      Floats inputs(512);
      inputs[300] = bad;
      const Floats outputs = matrix.multiply(inputs);
      const auto isSpoilt = [&](float value) {
        return tested.type.isQuantised() ? std::isnan(value) : !std::isfinite(value);
      };
      for (int i = 0; i < 16; ++i) CHECK((i < 8 ? outputs[i] == 0 : isSpoilt(outputs[i])));
    }
  });
}

}  // namespace
}  // namespace pagewise::test
