#include "platform/gpu.h"

#include <dlfcn.h>
#include <unistd.h>

#include <vector>

#include "core/fail.h"
#include "platform/plugins.h"

namespace plait::cuda {
namespace {

std::string back_end_path() { return plugin_path("PLAIT_CUDA_PLUGIN", "libplait_cuda.so"); }

void*& stream_slot(int device) {
  constexpr int kMaxDevices = 1024;
  if (device < 0 || device >= kMaxDevices) fail("there is no GPU {}", device);
  thread_local std::vector<void*> streams;
  if (std::ssize(streams) <= device) streams.resize(device + 1);
  return streams[device];
}

}  // namespace

bool has_back_end() { return access(back_end_path().c_str(), F_OK) == 0; }

void* back_end_symbol(const char* name) {
  void* plugin = dlopen(back_end_path().c_str(), RTLD_NOW);
  void* symbol = plugin != nullptr ? dlsym(plugin, name) : nullptr;
  if (symbol == nullptr) {
    fail(
        "an array on a GPU needs Plait's CUDA back end, which could not be loaded: {}. Build it "
        "with `make cuda`, or set PLAIT_CUDA_PLUGIN to a built one",
        dlerror());
  }
  return symbol;
}

Driver& driver() {
  static Driver* const loaded =
      reinterpret_cast<decltype(&plait_cuda_driver)>(back_end_symbol("plait_cuda_driver"))();
  return *loaded;
}

int device_count() { return has_back_end() ? driver().device_count() : 0; }

void* stream(int device) { return stream_slot(device); }

void set_stream(int device, void* stream) { stream_slot(device) = stream; }

Handle temporary(int device, int64_t bytes) {
  return driver().allocate_in_order(stream_of(device), std::max<int64_t>(bytes, 1));
}

Handle allocate_result(int device, int64_t bytes) {
  if (driver().is_capturing(stream_of(device))) {
    fail("no new array can be made while a CUDA graph is captured: pass out, or run a Plan");
  }
  return temporary(device, bytes);
}

void transfer(void* to, const void* from, int64_t bytes, int device) {
  if (driver().is_capturing(stream_of(device))) {
    fail("this call copies between host and GPU, which a CUDA graph cannot capture");
  }
  if (bytes > 0) driver().transfer(to, from, bytes, stream_of(device));
}

void order_streams(Stream earlier, Stream later) {
  if (earlier.handle == later.handle) return;
  const Handle event = driver().make_event(earlier.device);
  driver().record(event.get(), earlier);
  driver().wait(event.get(), later);
}

}  // namespace plait::cuda
