#pragma once

#include <cudaTypedefs.h>
#include <cuda_runtime.h>

#include <cstdio>
#include <string>

#include "plait/error.h"
#include "platform/gpu_driver.h"

// The plug-in links neither libplait nor the driver's library, so it loads on a machine with no
// GPU.

namespace plait::cuda {

inline void check(cudaError_t status, const char* call) {
  if (status == cudaSuccess) return;
  static_cast<void>(cudaGetLastError());  // or the next launch would report it again
  throw Error(std::string(call) + " failed: " + cudaGetErrorString(status));
}

inline void check(CUresult status, const char* call) {
  if (status == CUDA_SUCCESS) return;
  throw Error(std::string(call) + " failed with CUresult " + std::to_string(status));
}

// Calls a function of CUDA, cuBLASLt or NCCL, and throws unless it succeeds.
#define PLAIT_CHECKED(function, ...) check(function(__VA_ARGS__), #function)

// A function of the driver, in the version that the name of its type gives.
template <typename Function>
Function driver_function(const char* name, unsigned version) {
  void* function = nullptr;
  PLAIT_CHECKED(cudaGetDriverEntryPointByVersion, name, &function, version, cudaEnableLegacyStream);
  if (function == nullptr) throw Error(std::string("the CUDA driver lacks ") + name);
  return reinterpret_cast<Function>(function);
}

// For a destructor, which cannot throw. Once CUDA has shut down, it has released everything itself.
template <typename Body>
void release(const Body& body) noexcept {
  try {
    int count = 0;
    if (cudaGetDeviceCount(&count) != cudaErrorCudartUnloading) body();
  } catch (const Error& error) {
    std::fprintf(stderr, "plait: %s\n", error.what());
  }
}

// Makes a GPU the thread's current one. It restores the context, not the device's number, since
// setting that would start a context on GPU 0 in a thread that had none.
//
// It also allows the calls that CUDA by default forbids while any thread captures a graph. Plait's
// only make or release what no graph refers to.
class OnDevice {
 public:
  explicit OnDevice(int device) {
    static const auto cuCtxGetCurrent =
        driver_function<PFN_cuCtxGetCurrent_v4000>("cuCtxGetCurrent", 4000);
    PLAIT_CHECKED(cuCtxGetCurrent, &context_);
    PLAIT_CHECKED(cudaSetDevice, device);
    PLAIT_CHECKED(cudaThreadExchangeStreamCaptureMode, &mode_);
  }
  OnDevice(const OnDevice&) = delete;
  ~OnDevice() {
    release([&] {
      static const auto cuCtxSetCurrent =
          driver_function<PFN_cuCtxSetCurrent_v4000>("cuCtxSetCurrent", 4000);
      PLAIT_CHECKED(cudaThreadExchangeStreamCaptureMode, &mode_);
      PLAIT_CHECKED(cuCtxSetCurrent, context_);
    });
  }

 private:
  CUcontext context_ = nullptr;
  cudaStreamCaptureMode mode_ = cudaStreamCaptureModeRelaxed;
};

inline cudaStream_t native(Stream stream) { return static_cast<cudaStream_t>(stream.handle); }

// A library's workspace, for one launch on that stream.
inline Handle workspace_of(size_t bytes, Stream stream) {
  if (bytes == 0) return nullptr;
  return plait_cuda_driver()->allocate_in_order(stream, static_cast<int64_t>(bytes));
}

}  // namespace plait::cuda
