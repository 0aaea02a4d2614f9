// The driver for a real GPU. The runtime is linked statically and finds libcuda by itself, so this loads on a
// machine that has none.
#include <cudaTypedefs.h>
#include <cuda_runtime.h>

#include <memory>

#include "cuda/driver.h"
#include "cuda/primitives.cuh"
#include "error.h"

// After the primitives.
#include "cuda/kernel/entries.h"

namespace pagewise::cuda {
namespace {

// The first that CUDA_VISIBLE_DEVICES shows.
constexpr int kDevice = 0;

template <class Runner>
__global__ __launch_bounds__(kMostWarps* kWarpThreads) void attendKernel(
    const __grid_constant__ Attention work) {
  Runner(work).run();
}

__global__ void copyKernel(const RowCopy* copies) { copyRowsOfBlock(copies); }

template <class Runner>
struct Entry {
  static const void* get() { return reinterpret_cast<const void*>(attendKernel<Runner>); }
};

void check(cudaError_t result, const char* call) {
  if (result == cudaSuccess) return;
  fail(result == cudaErrorMemoryAllocation ? ErrorCode::kOutOfMemory : ErrorCode::kDeviceFailed, "CUDA's ",
       call, " failed: ", cudaGetErrorString(result));
}

// Gives the thread its context, whichever device another library has left current. Until the first such call,
// the process takes no memory on the GPU.
void useDevice() { check(cudaSetDevice(kDevice), "cudaSetDevice"); }

// Address space is reserved only through libcuda's own calls.
template <class Function>
class DriverCall {
 public:
  explicit DriverCall(const char* name) : name_(name) {
    void* address = nullptr;
    check(cudaGetDriverEntryPointByVersion(name, &address, 12000, cudaEnableDefault, nullptr),
          "cudaGetDriverEntryPointByVersion");
    if (address == nullptr) fail(ErrorCode::kDeviceFailed, "the CUDA driver lacks ", name);
    function_ = reinterpret_cast<Function>(address);
  }

  template <class... Arguments>
  void operator()(Arguments... arguments) const {
    const CUresult result = function_(arguments...);
    if (result == CUDA_ERROR_OUT_OF_MEMORY)
      fail(ErrorCode::kOutOfMemory, "CUDA's ", name_, " failed: out of memory");
    if (result != CUDA_SUCCESS)
      fail(ErrorCode::kDeviceFailed, "CUDA's ", name_, " failed with code ", int{result});
  }

 private:
  const char* name_;
  Function function_;
};

class Event {
 public:
  Event() { check(cudaEventCreate(&event_), "cudaEventCreate"); }
  Event(const Event&) = delete;
  ~Event() {
    ignoringFailure([&] { check(cudaEventDestroy(event_), "cudaEventDestroy"); });
  }

  operator cudaEvent_t() const { return event_; }

 private:
  cudaEvent_t event_ = nullptr;
};

class GpuDriver final : public Driver {
 public:
  explicit GpuDriver(const cudaDeviceProp& device)
      : properties_{device.name, device.multiProcessorCount, static_cast<int>(device.sharedMemPerBlockOptin),
                    device.totalGlobalMem, 0} {
    allocation_.type = CU_MEM_ALLOCATION_TYPE_PINNED;
    allocation_.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
    allocation_.location.id = kDevice;
    const DriverCall<PFN_cuMemGetAllocationGranularity_v10020> granularity("cuMemGetAllocationGranularity");
    granularity(&properties_.granuleBytes, &allocation_, CU_MEM_ALLOC_GRANULARITY_RECOMMENDED);
  }

  const Properties& properties() const override { return properties_; }

  std::byte* reserve(size_t bytes) override {
    useDevice();
    CUdeviceptr start = 0;
    reserve_(&start, bytes, properties_.granuleBytes, 0, 0);
    return reinterpret_cast<std::byte*>(start);
  }

  void unreserve(std::byte* start, size_t bytes) override {
    useDevice();
    unreserve_(addressOf(start), bytes);
  }

  void commit(std::byte* granule) override {
    useDevice();
    CUmemGenericAllocationHandle memory = 0;
    create_(&memory, properties_.granuleBytes, &allocation_, 0);
    bool mapped = false;
    try {
      map_(addressOf(granule), properties_.granuleBytes, 0, memory, 0);
      mapped = true;
      const CUmemAccessDesc access{allocation_.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
      allow_(addressOf(granule), properties_.granuleBytes, &access, 1);
    } catch (const Error&) {
      if (mapped) decommit(granule);
      release_(memory);
      throw;
    }
    // The mapping keeps the memory.
    release_(memory);
  }

  void decommit(std::byte* granule) override {
    useDevice();
    unmap_(addressOf(granule), properties_.granuleBytes);
  }

  std::byte* allocate(Place place, size_t bytes) override {
    useDevice();
    void* data = nullptr;
    place == Place::kDevice ? check(cudaMalloc(&data, bytes), "cudaMalloc")
                            : check(cudaMallocHost(&data, bytes), "cudaMallocHost");
    return static_cast<std::byte*>(data);
  }

  void free(Place place, std::byte* data) override {
    useDevice();
    place == Place::kDevice ? check(cudaFree(data), "cudaFree") : check(cudaFreeHost(data), "cudaFreeHost");
  }

  Stream createStream() override {
    useDevice();
    cudaStream_t stream = nullptr;
    check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "cudaStreamCreateWithFlags");
    return stream;
  }

  void finish(Stream stream) override {
    useDevice();
    check(cudaStreamSynchronize(streamOf(stream)), "cudaStreamSynchronize");
  }

  void copy(Stream stream, std::byte* to, const std::byte* from, size_t bytes) override {
    useDevice();
    check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, streamOf(stream)), "cudaMemcpyAsync");
  }

  void copyRows(Stream stream, const RowCopy* copies, int count) override {
    useDevice();
    void* arguments[] = {&copies};
    check(cudaLaunchKernel(reinterpret_cast<const void*>(copyKernel), count, kCopyThreads, arguments, 0,
                           streamOf(stream)),
          "cudaLaunchKernel");
  }

  void attend(Stream stream, const Launch& launch, const Attention& work) override {
    useDevice();
    // Always the most, so that threads do not undo each other's setting.
    check(cudaFuncSetAttribute(entryFor<Entry>(launch), cudaFuncAttributeMaxDynamicSharedMemorySize,
                               properties_.sharedBytes),
          "cudaFuncSetAttribute");
    void* arguments[] = {const_cast<Attention*>(&work)};
    check(cudaLaunchKernel(entryFor<Entry>(launch), launch.tiles, launch.threads, arguments,
                           launch.sharedBytes, streamOf(stream)),
          "cudaLaunchKernel");
  }

  float time(Stream stream, const std::function<void()>& put) override {
    useDevice();
    const Event start;
    const Event end;
    check(cudaEventRecord(start, streamOf(stream)), "cudaEventRecord");
    put();
    check(cudaEventRecord(end, streamOf(stream)), "cudaEventRecord");
    check(cudaEventSynchronize(end), "cudaEventSynchronize");
    float milliseconds = 0;
    check(cudaEventElapsedTime(&milliseconds, start, end), "cudaEventElapsedTime");
    return milliseconds;
  }

 private:
  static CUdeviceptr addressOf(std::byte* data) { return reinterpret_cast<CUdeviceptr>(data); }
  static cudaStream_t streamOf(Stream stream) { return static_cast<cudaStream_t>(stream); }

  Properties properties_;
  CUmemAllocationProp allocation_{};
  DriverCall<PFN_cuMemAddressReserve_v10020> reserve_{"cuMemAddressReserve"};
  DriverCall<PFN_cuMemAddressFree_v10020> unreserve_{"cuMemAddressFree"};
  DriverCall<PFN_cuMemCreate_v10020> create_{"cuMemCreate"};
  DriverCall<PFN_cuMemRelease_v10020> release_{"cuMemRelease"};
  DriverCall<PFN_cuMemMap_v10020> map_{"cuMemMap"};
  DriverCall<PFN_cuMemUnmap_v10020> unmap_{"cuMemUnmap"};
  DriverCall<PFN_cuMemSetAccess_v10020> allow_{"cuMemSetAccess"};
};

FoundDriver search() {
  try {
    cudaDeviceProp device{};
    check(cudaGetDeviceProperties(&device, kDevice), "cudaGetDeviceProperties");
    if (device.major < 8) {
      return {nullptr, concat("the CUDA kernels need compute capability 8.0, and the ", device.name, " has ",
                              device.major, ".", device.minor)};
    }
    // Never destroyed: workers may be using it when the process exits.
    return {new GpuDriver(device), ""};
  } catch (const Error& error) {
    return {nullptr, concat("there is no usable GPU (", error.what(), ")")};
  }
}

}  // namespace

const FoundDriver& findDriver() {
  static const auto* const found = new FoundDriver(search());
  return *found;
}

}  // namespace pagewise::cuda
