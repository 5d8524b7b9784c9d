#pragma once

#include <Python.h>
#include <nanobind/ndarray.h>

// The parts of DLPack 1.x's binary interface that nanobind does not declare.

namespace plait::python::dl {

using Description = nanobind::dlpack::dltensor;

inline constexpr int32_t kCpu = 1;
inline constexpr int32_t kCuda = 2;
inline constexpr int32_t kPinnedCpu = 3;
// Values of `stream` for __dlpack__.
inline constexpr int64_t kNoStream = -1;
inline constexpr int64_t kDefaultStream = 1;
inline constexpr uint64_t kReadOnly = 1;
inline constexpr uint64_t kCopied = 2;

// What a capsule named "dltensor" holds.
struct Managed {
  Description description;
  void* context;
  void (*release)(Managed*);
};

// What a capsule named "dltensor_versioned" holds.
struct Versioned {
  uint32_t major;
  uint32_t minor;
  void* context;
  void (*release)(Versioned*);
  uint64_t flags;
  Description description;
};

// What a type's __dlpack_c_exchange_api__ holds. Each function returns 0, or sets a Python error.
struct Exchange {
  uint32_t major;
  uint32_t minor;
  const Exchange* older;
  void* allocate;
  void* export_managed;
  int (*import_managed)(Versioned* tensor, PyObject** result);
  int (*describe)(PyObject* object, Description* result);  // may be null
  int (*current_stream)(int32_t device_type, int32_t device, void** result);
};

}  // namespace plait::python::dl
