#pragma once

#include <cstdint>
#include <exception>
#include <sstream>
#include <stdexcept>
#include <string>

namespace pagewise {

// `kType` and `kRange` are wrong arguments. The others are the codes of JavaScript's PagewiseError.
enum class ErrorCode : uint8_t {
  kType,
  kRange,
  kCacheFull,
  kClosed,
  kBusy,
  kAborted,
  kUnsupported,
  kIncompleteStep,
  kWindowEvicted,
  kOutOfMemory,
  kAuditFailed,
  kDeviceFailed,
};

class Error : public std::runtime_error {
 public:
  Error(ErrorCode code, const std::string& message) : std::runtime_error(message), code_(code) {}
  ErrorCode code() const { return code_; }

 private:
  ErrorCode code_;
};

template <class... Parts>
std::string concat(const Parts&... parts) {
  std::ostringstream text;
  (text << ... << parts);
  return text.str();
}

template <class... Parts>
[[noreturn]] void fail(ErrorCode code, const Parts&... parts) {
  throw Error(code, concat(parts...));
}

// Null, or what `work` threw.
template <class Work>
std::exception_ptr failureOf(const Work& work) {
  try {
    work();
    return nullptr;
  } catch (...) {
    return std::current_exception();
  }
}

// For clean-up that must go on, and has nobody to tell. A device that has failed also fails the next call.
template <class Action>
void ignoringFailure(const Action& action) noexcept {
  try {
    action();
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
  }
}

}  // namespace pagewise
