// Between JavaScript's values and the core's. The TypeScript layer has checked types and ranges, and passes
// only plain data, so reading runs no user code. What is checked again here is what memory safety needs.
#pragma once

#include <napi.h>

#include <cstring>
#include <optional>
#include <span>
#include <vector>

#include "attention/queries.h"
#include "error.h"

namespace pagewise::binding {

inline int toInt(const Napi::Value& value) { return value.As<Napi::Number>().Int32Value(); }
inline double toDouble(const Napi::Value& value) { return value.As<Napi::Number>().DoubleValue(); }
inline size_t toSize(const Napi::Value& value) {
  return std::max<int64_t>(0, value.As<Napi::Number>().Int64Value());
}
inline bool toBool(const Napi::Value& value) { return value.As<Napi::Boolean>().Value(); }
inline std::string toText(const Napi::Value& value) { return value.As<Napi::String>().Utf8Value(); }

template <class Element>
std::span<Element> toSpan(const Napi::Value& value) {
  constexpr napi_typedarray_type kWanted = std::is_same_v<Element, float>      ? napi_float32_array
                                           : std::is_same_v<Element, double>   ? napi_float64_array
                                           : std::is_same_v<Element, int>      ? napi_int32_array
                                           : std::is_same_v<Element, uint16_t> ? napi_uint16_array
                                           : std::is_same_v<Element, uint64_t> ? napi_biguint64_array
                                                                               : napi_uint8_array;
  napi_typedarray_type type{};
  size_t length = 0;
  void* data = nullptr;
  if (napi_get_typedarray_info(value.Env(), value, &type, &length, &data, nullptr, nullptr) != napi_ok ||
      type != kWanted) {
    fail(ErrorCode::kType, "the addon was given the wrong kind of typed array");
  }
  return {static_cast<Element*>(data), length};
}

template <class Element>
std::vector<Element> toVector(const Napi::Value& value) {
  const std::span<Element> span = toSpan<Element>(value);
  return {span.begin(), span.end()};
}

template <class Element>
std::optional<std::span<Element>> toOptionalSpan(const Napi::Value& value) {
  return value.IsUndefined() ? std::nullopt : std::optional(toSpan<Element>(value));
}

inline KvType toKvType(const Napi::Value& value) {
  const std::string name = toText(value);
  for (int type = 0; type < kKvTypeCount; ++type) {
    if (name == infoOf(static_cast<KvType>(type)).name) return static_cast<KvType>(type);
  }
  fail(ErrorCode::kRange, "the addon was given an unknown KV type");
}

template <class View>
View toTensor(const Napi::Value& value) {
  if (value.IsTypedArray()) return toSpan<float>(value);
  const auto view = value.As<Napi::Object>();
  const KvType type = toKvType(view["type"]);
  const size_t stride = std::max(0, toInt(view["tokenStride"]));
  if (isQuantised(type)) fail(ErrorCode::kRange, "the addon was given a quantised tensor");
  const auto viewOf = [&](auto data) { return View(data.data(), data.size(), type, stride); };
  return type == KvType::kF32 ? viewOf(toSpan<float>(view["data"])) : viewOf(toSpan<uint16_t>(view["data"]));
}

inline std::optional<Tensor> toOptionalTensor(const Napi::Value& value) {
  return value.IsUndefined() ? std::nullopt : std::optional(toTensor<Tensor>(value));
}

// These read binding.d.ts's Written and Queried from the arguments, which saves looking up their names.
inline KvInput toKvInput(const Napi::CallbackInfo& call, size_t at) {
  return {toOptionalTensor(call[at]), toOptionalTensor(call[at + 1]), toOptionalSpan<float>(call[at + 2])};
}

inline QueryInput toQueryInput(const Napi::CallbackInfo& call, size_t at) {
  return {
      .q = toTensor<Tensor>(call[at]),
      .out = toTensor<OutTensor>(call[at + 5]),
      .selected = toOptionalSpan<int>(call[at + 1]),
      .indexQ = toOptionalSpan<float>(call[at + 2]),
      .indexWeights = toOptionalSpan<float>(call[at + 3]),
      .selectedOut = toOptionalSpan<int>(call[at + 6]),
      .lastTokens = call[at + 4].IsUndefined() ? std::nullopt : std::optional(toVector<int>(call[at + 4]))};
}

template <class Convert>
auto toList(const Napi::Value& value, Convert convert) {
  const auto array = value.As<Napi::Array>();
  std::vector<decltype(convert(Napi::Object()))> list;
  for (uint32_t i = 0, length = array.Length(); i < length; ++i)
    list.push_back(convert(array.Get(i).As<Napi::Object>()));
  return list;
}

template <class Element>
Napi::TypedArrayOf<Element> fromSpan(Napi::Env env, std::span<const Element> values) {
  auto array = Napi::TypedArrayOf<Element>::New(env, values.size());
  if (!values.empty()) std::memcpy(array.Data(), values.data(), values.size_bytes());
  return array;
}

// JavaScript holds the core's objects as externals, tagged so that one kind is never taken for another.
template <class Object>
struct Handle {
  static Napi::Value wrap(Napi::Env env, Object object) {
    const auto finalise = [](Napi::Env /*env*/, Object* held) { delete held; };
    // NOLINTNEXTLINE(clang-analyzer-cplusplus.NewDeleteLeaks): the external owns it
    auto external = Napi::External<Object>::New(env, new Object(std::move(object)), finalise);
    const napi_type_tag kind = tag();
    external.TypeTag(&kind);
    return external;
  }

  static Object& unwrap(const Napi::Value& value) {
    const napi_type_tag kind = tag();
    const auto external = value.As<Napi::External<Object>>();
    if (!value.IsExternal() || !external.CheckTypeTag(&kind))
      fail(ErrorCode::kType, "the addon was given the wrong handle");
    return *external.Data();
  }

 private:
  // The address differs between kinds, and between two copies of the addon in one process.
  static napi_type_tag tag() {
    static char kind = 0;
    return {reinterpret_cast<uintptr_t>(&kind), 0x7061676577697365};
  }
};

}  // namespace pagewise::binding
