// The reader of stored chunks, on any ranges, sizes and bytes. A chunk is refused or comes back out as it
// went in, the audit holds, and attending over it is safe.
#include <cstdlib>

#include "cache/step.h"
#include "cache/transfer.h"

namespace pagewise::test {
namespace {

constexpr int kColumns = 32;
constexpr int kPathTokens = 70;

class ChunkReader {
 public:
  explicit ChunkReader(std::span<const uint8_t> bytes) : bytes_(bytes) {
    CacheOptions options{.layers = {}, .maxBytes = size_t{2048} * (1 + next(256)), .threads = 1};
    for (int layers = 1 + next(3); layers > 0; --layers) options.layers.push_back(nextLayer());
    cache_ = std::make_shared<Cache>(std::move(options));
  }

  void run() {
    const Prompt prompt{std::vector<Token>(kPathTokens)};
    Transfer transfer(cache_, {}, cache_->keysOf(prompt));
    for (int calls = next(8); calls > 0; --calls) {
      refusing([&] { next(2) == 0 ? importTokens(transfer) : importCheckpoint(transfer); });
      cache_->audit();
    }
    refusing([&] { decode(cache_->open(prompt)); });
    transfer.close();
    cache_->audit();
  }

 private:
  using Bytes = std::vector<std::byte>;

  int next(int limit) { return bytes_.empty() ? 0 : bytes_[at_++ % bytes_.size()] % limit; }

  template <class Action>
  static void refusing(const Action& action) {
    try {
      action();
    } catch (const Error& error) {
      if (error.code() != ErrorCode::kRange && error.code() != ErrorCode::kCacheFull) throw;
    }
  }

  LayerRequest nextLayer() {
    LayerRequest layer;
    LayerSpec& spec = layer.attention;
    spec.kv = {1,
               kColumns,
               kColumns,
               false,
               static_cast<KvType>(next(kKvTypeCount)),
               static_cast<KvType>(next(kKvTypeCount))};
    spec.queryHeads = 1;
    const int kind = next(5);
    if (kind == 1) spec.window = 1 + next(40);
    if (kind == 2) layer.stateBytes = 1 + next(200);
    if (kind == 3) spec.indexer = Indexer{.heads = 1, .dim = 8, .kept = 4};
    if (kind == 4)
      spec.indexer =
          Indexer{Indexer::Kind::kQsa, 1, 8, 2, 1 + next(20), std::vector<float>(8, 1), 1e-6, {0.5}};
    return layer;
  }

  // Mostly of the size that is due.
  Bytes nextPayload(int64_t due) {
    const int error = next(16) == 0 ? next(9) - 4 : 0;
    Bytes payload(next(8) == 0 ? 0 : std::max<int64_t>(0, due + error));
    const size_t first = next(256);
    for (size_t i = 0; i < payload.size() && !bytes_.empty(); ++i)
      payload[i] = std::byte{bytes_[(first + i) % bytes_.size()]};
    return payload;
  }

  static std::vector<Transfer::Buffers> buffersOf(const std::vector<Bytes>& payloads) {
    std::vector<Transfer::Buffers> buffers;
    for (const Bytes& payload : payloads)
      buffers.push_back(payload.empty() ? Transfer::Buffers{} : Transfer::Buffers{payload});
    return buffers;
  }

  void importTokens(Transfer& transfer) {
    const Model& model = cache_->core().model;
    const Span tokens{next(16) == 0 ? next(90) - 10 : next(4) * kPageTokens, next(kPathTokens + 4) - 1};
    std::vector<Bytes> payloads;
    for (int group = 0; group < model.tokenGroups(); ++group)
      payloads.push_back(
          nextPayload(tokens.size() * static_cast<int64_t>(Transfer::unitBytes(model, group))));
    // What is in the tree already, a longer last page included, is left as it is.
    const bool wasEmpty = cache_->core().tree.findRoot({}) == nullptr;
    if (!transfer.importTokens(tokens, buffersOf(payloads)) || !wasEmpty) return;
    for (int group = 0; group < model.tokenGroups(); ++group) {
      Bytes back(payloads[group].size());
      if (!back.empty() && (!transfer.exportTokens(group, tokens.begin, back) || back != payloads[group]))
        std::abort();
    }
  }

  void importCheckpoint(Transfer& transfer) {
    const Model& model = cache_->core().model;
    const int position = next(kPathTokens + 4) - 1;
    std::vector<Bytes> payloads;
    for (const Group& group : model.groups()) {
      const auto unitBytes =
          static_cast<int64_t>(Transfer::unitBytes(model, static_cast<int>(payloads.size())));
      payloads.push_back(nextPayload(group.storage == Storage::kState
                                         ? static_cast<int64_t>(group.pageBytes)
                                         : (position - group.firstNeeded(position)) * unitBytes));
    }
    transfer.importCheckpoint(position, buffersOf(payloads), next(2) == 0);
  }

  void decode(const std::shared_ptr<Sequence>& sequence) const {
    const Model& model = cache_->core().model;
    const std::vector<float> ones(kColumns, 1);
    std::vector<float> out(kColumns);
    Step step(cache_, {{sequence, {0}}});
    for (int layer = 0; layer < std::ssize(model.layers()); ++layer) {
      if (!model.layers()[layer].attention) continue;
      QueryInput queries{ones, out};
      KvInput input{ones, ones};
      if (const auto& indexer = model.attention(layer).indexer) {
        queries.indexQ = input.indexK = std::span<const float>(ones).first(indexer->dim);
        if (indexer->kind == Indexer::Kind::kDsa)
          queries.indexWeights = std::span<const float>(ones).first(1);
      }
      refusing([&] { step.attend(layer, queries, input); });
    }
  }

  std::span<const uint8_t> bytes_;
  size_t at_ = 0;
  std::shared_ptr<Cache> cache_;
};

}  // namespace
}  // namespace pagewise::test

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  pagewise::test::ChunkReader({data, size}).run();
  return 0;
}
