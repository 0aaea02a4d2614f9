// Times the GPU's kernels for compare.py, and prints a line of JSON for each workload. An argument divides
// the workloads' sizes.
#include <algorithm>
#include <chrono>
#include <iostream>
#include <numeric>

#include "attention/call.h"
#include "attention/kv_rows.h"
#include "cpu/thread_pool.h"
#include "cuda/backend/memory.h"
#include "cuda/queue.h"
#include "error.h"
#include "test/support/tensors.h"

namespace pagewise {
namespace {

constexpr int kPasses = 11;

struct Workload {
  const char* name;
  test::Shape shape;
  KvType type;
  int sequences;
  int keys;
  bool prefill;  // otherwise each sequence has one new token
};

// Each decode reads more than a GPU's caches hold.
constexpr Workload kWorkloads[] = {
    {"prefill-2k", {32, 8, 128, 128}, KvType::kF16, 4, 2048, true},
    {"prefill-8k", {32, 8, 128, 128}, KvType::kF16, 1, 8192, true},
    {"prefill-8k", {32, 8, 128, 128}, KvType::kBf16, 1, 8192, true},
    {"prefill-8k", {32, 8, 128, 128}, KvType::kQ8_0, 1, 8192, true},
    {"prefill-8k", {8, 4, 256, 256}, KvType::kF16, 1, 8192, true},
    {"decode-8k", {32, 8, 128, 128}, KvType::kF16, 64, 8192, false},
    {"decode-8k", {32, 8, 128, 128}, KvType::kBf16, 64, 8192, false},
    {"decode-8k", {32, 8, 128, 128}, KvType::kQ8_0, 64, 8192, false},
    {"decode-64k", {32, 8, 128, 128}, KvType::kF16, 1, 65536, false},
    {"mla-decode", {16, 1, 576, 512}, KvType::kF16, 64, 8192, false},
};

double medianOf(std::vector<double> times) {
  std::ranges::sort(times);
  return times[times.size() / 2];
}

void timeWorkload(const Workload& load) {
  LayerSpec spec = test::specOf(load.shape, load.type, load.type);
  spec.kv.valueInKey = load.shape.keyDim == 576;
  spec.device = Device::kCuda;
  const Layer layer = chooseLayer(spec, cpu::defaultIsa());
  const Workers workers{&cpu::ThreadPool::shared(), cpu::ThreadPool::shared().size()};
  const size_t pagesEach = pagesFor(load.keys);
  const size_t bytesEach = pagesEach * layer.pageBytes();
  cuda::Memory memory(load.sequences * bytesEach);
  memory.hold(0, load.sequences * bytesEach);
  const LayerPages pages{memory.data(), layer.pageBytes()};
  std::vector<PageId> table(load.sequences * pagesEach);
  std::iota(table.begin(), table.end(), 0);

  const test::Tensors context = test::randomTensors(spec, load.keys, 1, load.keys);
  const Run whole{table.data(), 0, load.keys};
  writeKv({&layer, pages, {&whole, 1}, {context.k, context.v}}, workers);
  const int tokens = load.prefill ? load.keys : 1;
  std::vector<Run> runs;
  cuda::Queue queue;
  for (int i = 0; i < load.sequences; ++i) {
    if (i > 0) queue.copy(memory.data() + i * bytesEach, memory.data(), bytesEach);
    runs.push_back({&table[i * pagesEach], load.keys - tokens, tokens});
  }
  queue.finish();

  const test::Tensors batch = test::randomTensors(spec, tokens * load.sequences, 2);
  std::vector<float> out(batch.q.size() / spec.kv.keyDim * spec.kv.valueDim);
  std::vector<double> kernel;
  std::vector<double> rest;
  for (int pass = 0; pass < kPasses; ++pass) {
    float kernelMs = 0;
    const auto start = std::chrono::steady_clock::now();
    writeKv({&layer, pages, runs, {batch.k, batch.v}}, workers);
    attend({.layer = &layer, .pages = pages, .runs = runs, .q = batch.q, .out = out, .kernelMs = &kernelMs},
           workers);
    rest.push_back(
        std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count() -
        kernelMs);
    kernel.push_back(kernelMs);
  }
  std::cout << R"({"name": ")" << load.name << R"(", "kv": ")" << infoOf(load.type).name << R"(", "shape": [)"
            << spec.queryHeads << ", " << spec.kv.kvHeads << ", " << spec.kv.keyDim << ", "
            << spec.kv.valueDim << R"(], "sequences": )" << load.sequences << R"(, "tokens": )" << tokens
            << R"(, "keys": )" << load.keys << R"(, "bytes": )" << load.sequences * bytesEach
            << R"(, "kernelMs": )" << medianOf(kernel) << R"(, "transferMs": )" << medianOf(rest) << "}\n";
}

}  // namespace
}  // namespace pagewise

int main(int count, char** arguments) {
  try {
    const int divisor = count > 1 ? std::max(1, std::stoi(arguments[1])) : 1;
    for (pagewise::Workload load : pagewise::kWorkloads) {
      load.keys = std::max(1, load.keys / divisor);
      load.sequences = std::max(1, load.sequences / divisor);
      pagewise::timeWorkload(load);
    }
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
