#pragma once

#include "plait/cuda.h"
#include "platform/gpu_driver.h"

namespace plait::cuda {

// Whether the plug-in is installed. It is loaded on first use, and needs no GPU for that.
bool has_back_end();
// These throw if it is not.
void* back_end_symbol(const char* name);
Driver& driver();

inline Stream stream_of(int device) { return {device, stream(device)}; }

// Memory for the work that this thread's stream gets until the handle is dropped.
Handle temporary(int device, int64_t bytes);

// Memory for a result. Throws during a capture, since it would belong to the graph.
Handle allocate_result(int device, int64_t bytes);

// Between host and GPU. Throws during a capture.
void transfer(void* to, const void* from, int64_t bytes, int device);

// Makes what `later` gets from now on wait for what `earlier` has so far.
void order_streams(Stream earlier, Stream later);

}  // namespace plait::cuda
