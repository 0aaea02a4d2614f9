// What a store needs of the cache.
#include "binding/addon.h"
#include "binding/held_cache.h"
#include "cache/sequence.h"
#include "cache/transfer.h"

namespace pagewise::binding {
namespace {

using TransferHandle = Handle<std::unique_ptr<Transfer>>;

Transfer& transferOf(Call call) { return *TransferHandle::unwrap(call[0]); }
std::span<std::byte> toBytes(const Napi::Value& value) {
  return std::as_writable_bytes(toSpan<uint8_t>(value));
}

std::vector<Transfer::Buffers> toBuffers(const Napi::Value& value) {
  return toList(value, [](const Napi::Object& buffers) {
    return toList(buffers,
                  [](const Napi::Object& buffer) { return std::span<const std::byte>(toBytes(buffer)); });
  });
}

Napi::Value fromKeys(Napi::Env env, const std::vector<Key>& keys) { return fromSpan<uint64_t>(env, keys); }

Napi::Array groups(Call call) {
  constexpr const char* kStorages[] = {"full", "window", "state"};
  const Model& model = cacheOf(call).core().model;
  auto result = Napi::Array::New(call.Env());
  for (const Group& group : model.groups()) {
    auto entry = Napi::Object::New(call.Env());
    entry["index"] = result.Length();
    entry["storage"] = kStorages[static_cast<int>(group.storage)];
    entry["unitBytes"] = Transfer::unitBytes(model, static_cast<int>(result.Length()));
    entry["stateBytes"] = group.storage == Storage::kState ? group.pageBytes : 0;
    result[result.Length()] = entry;
  }
  return result;
}

Napi::Value promptKeys(Call call) { return fromKeys(call.Env(), cacheOf(call).keysOf(toPrompt(call[1]))); }
Napi::Value exactKeys(Call call) {
  return fromKeys(call.Env(), SequenceHandle::unwrap(call[0])->exactKeys());
}
int resumable(Call call) { return cacheOf(call).resumable(toPrompt(call[1])); }
int resumeLimit(Call call) { return Transfer::resumeLimit(toPrompt(call[0]), toInt(call[1])); }
int firstNeeded(Call call) {
  return Transfer::firstNeeded(cacheOf(call).core().model, toInt(call[1]), toInt(call[2]));
}

Napi::Value startTransfer(Call call) {
  auto transfer = std::make_unique<Transfer>(heldCache(call).cache, call[1].As<Napi::String>().Utf16Value(),
                                             toVector<uint64_t>(call[2]));
  return TransferHandle::wrap(call.Env(), std::move(transfer));
}

void awaitSave(Call call) { transferOf(call).awaitSave(toInt(call[1]), call[2].As<Napi::Boolean>()); }
bool holds(Call call) { return transferOf(call).holds(toInt(call[1]), {toInt(call[2]), toInt(call[3])}); }

Napi::Array checkpoints(Call call) {
  auto result = Napi::Array::New(call.Env());
  for (const Checkpoint* checkpoint : transferOf(call).checkpoints())
    result[result.Length()] = checkpoint->position();
  return result;
}

bool exportTokens(Call call) {
  return transferOf(call).exportTokens(toInt(call[1]), toInt(call[2]), toBytes(call[3]));
}

bool exportCheckpoint(Call call) {
  return transferOf(call).exportCheckpoint(toInt(call[1]), toInt(call[2]), toSize(call[3]), toBytes(call[4]));
}

bool importTokens(Call call) {
  return transferOf(call).importTokens({toInt(call[1]), toInt(call[2])}, toBuffers(call[3]));
}

bool importCheckpoint(Call call) {
  const bool isLast = toBool(call[3]);
  return transferOf(call).importCheckpoint(toInt(call[1]), toBuffers(call[2]), isLast);
}

void closeTransfer(Call call) { transferOf(call).close(); }

}  // namespace

void defineTransfers(Napi::Object exports) {
  define<groups>(exports, "groups");
  define<promptKeys>(exports, "promptKeys");
  define<exactKeys>(exports, "exactKeys");
  define<awaitSave>(exports, "awaitSave");
  define<resumable>(exports, "resumable");
  define<resumeLimit>(exports, "resumeLimit");
  define<firstNeeded>(exports, "firstNeeded");
  define<startTransfer>(exports, "startTransfer");
  define<holds>(exports, "holds");
  define<checkpoints>(exports, "checkpoints");
  define<exportTokens>(exports, "exportTokens");
  define<exportCheckpoint>(exports, "exportCheckpoint");
  define<importTokens>(exports, "importTokens");
  define<importCheckpoint>(exports, "importCheckpoint");
  define<closeTransfer>(exports, "closeTransfer");
}

}  // namespace pagewise::binding
