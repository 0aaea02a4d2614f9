// All that pagewise asks of CUDA. A build links one of driver.cu, no_driver.cpp and the tests' emulator.
#pragma once

#include <functional>
#include <string>

#include "cuda/work.h"

namespace pagewise::cuda {

struct Properties {
  std::string name;
  int multiprocessors;
  int sharedBytes;  // the most for one block of threads
  size_t totalBytes;
  size_t granuleBytes;  // of `commit`
};

enum class Place : uint8_t { kDevice, kPinned };

// Calls throw OUT_OF_MEMORY or DEVICE_FAILED. Any thread may make them.
class Driver {
 public:
  using Stream = void*;

  virtual ~Driver() = default;

  virtual const Properties& properties() const = 0;

  // Address space, and memory under one granule of it.
  virtual std::byte* reserve(size_t bytes) = 0;
  virtual void unreserve(std::byte* start, size_t bytes) = 0;
  virtual void commit(std::byte* granule) = 0;
  virtual void decommit(std::byte* granule) = 0;

  virtual std::byte* allocate(Place place, size_t bytes) = 0;
  virtual void free(Place place, std::byte* data) = 0;

  // What is put on a stream runs in order, at some time before `finish` returns.
  virtual Stream createStream() = 0;
  virtual void finish(Stream stream) = 0;
  // Either side is on the device or pinned.
  virtual void copy(Stream stream, std::byte* to, const std::byte* from, size_t bytes) = 0;
  virtual void copyRows(Stream stream, const RowCopy* copies, int count) = 0;
  virtual void attend(Stream stream, const Launch& launch, const Attention& work) = 0;
  // The device's milliseconds for what `put` puts on the stream.
  virtual float time(Stream stream, const std::function<void()>& put) = 0;
};

struct FoundDriver {
  Driver* driver;
  std::string absence;  // why the driver is null
};

// Looks once, at the first call.
const FoundDriver& findDriver();

}  // namespace pagewise::cuda
