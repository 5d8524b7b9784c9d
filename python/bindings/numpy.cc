#include "numpy.h"

#define NPY_NO_DEPRECATED_API NPY_1_7_API_VERSION
#include <numpy/arrayobject.h>

#include "convert.h"
#include "core/fail.h"

namespace plait::python {
namespace {

constexpr int kLacking = NPY_NOTYPE;
constexpr std::array<int, kDTypeCount> kTypeNumbers{
    NPY_BOOL,   NPY_INT8,    NPY_UINT8,   NPY_INT16,     NPY_UINT16,    NPY_INT32,
    NPY_UINT32, NPY_INT64,   NPY_UINT64,  kLacking,      kLacking,      NPY_FLOAT16,
    kLacking,   NPY_FLOAT32, NPY_FLOAT64, NPY_COMPLEX64, NPY_COMPLEX128};

void import_numpy() {
  if (PyArray_ImportNumPyAPI() < 0) throw nb::python_error();
}

// NumPy's description of each dtype, once it has been looked up.
PyArray_Descr* descriptor_of(DType dtype) {
  static std::array<PyArray_Descr*, kDTypeCount> known{};
  PyArray_Descr*& descriptor = known[static_cast<size_t>(dtype)];
  if (descriptor != nullptr) return descriptor;
  import_numpy();
  if (const int number = kTypeNumbers[static_cast<size_t>(dtype)]; number != kLacking) {
    descriptor = PyArray_DescrFromType(number);
  } else if (const nb::handle extension = loaded_module("ml_dtypes")) {
    descriptor = PyArray_DescrFromTypeObject(extension.attr(name_of(dtype).data()).ptr());
  }
  return descriptor;
}

DType dtype_of_array(PyArrayObject* array) {
  const int number = PyArray_TYPE(array);
  for (int i = kDTypeCount - 1; i >= 0; --i) {
    if (kTypeNumbers[i] == number) return static_cast<DType>(i);
  }
  for (const DType dtype : {DType::bfloat16, DType::float8_e4m3, DType::float8_e5m2}) {
    if (descriptor_of(dtype) == PyArray_DESCR(array)) return dtype;
  }
  const nb::handle descriptor(reinterpret_cast<PyObject*>(PyArray_DESCR(array)));
  return parse_dtype(nb::str(descriptor.attr("name")).c_str());
}

bool is_readable_in_place(PyArrayObject* array) {
  for (int axis = 0; axis < PyArray_NDIM(array); ++axis) {
    // Every dtype's size is a power of two.
    if ((PyArray_STRIDE(array, axis) & (PyArray_ITEMSIZE(array) - 1)) != 0) return false;
  }
  return PyArray_ISBEHAVED_RO(array);
}

}  // namespace

bool is_numpy(nb::handle object) {
  if (PyArray_API == nullptr) {
    if (!loaded_module("numpy")) return false;
    import_numpy();
  }
  return PyArray_Check(object.ptr()) || PyArray_IsScalar(object.ptr(), Generic);
}

TensorView view_numpy(nb::handle object, nb::object& keep_alive) {
  auto* array = reinterpret_cast<PyArrayObject*>(object.ptr());
  if (!PyArray_Check(object.ptr()) || !is_readable_in_place(array)) {
    keep_alive = nb::steal(PyArray_CheckFromAny(object.ptr(), nullptr, 0, 0,
                                                NPY_ARRAY_CARRAY | NPY_ARRAY_NOTSWAPPED, nullptr));
    if (!keep_alive) throw nb::python_error();
    array = reinterpret_cast<PyArrayObject*>(keep_alive.ptr());
  }
  TensorView view;
  view.data = PyArray_DATA(array);
  view.dtype = dtype_of_array(array);
  view.writable = PyArray_ISWRITEABLE(array) && !keep_alive;
  const int shift = __builtin_ctzll(size_of(view.dtype));
  for (int axis = 0; axis < PyArray_NDIM(array); ++axis) {
    view.shape.push_back(PyArray_DIM(array, axis));
    view.strides.push_back(PyArray_STRIDE(array, axis) >> shift);
  }
  return view;
}

bool numpy_has(DType dtype) { return descriptor_of(dtype) != nullptr; }

nb::object to_numpy(const Tensor& tensor) {
  PyArray_Descr* descriptor = descriptor_of(tensor.dtype);
  if (descriptor == nullptr) fail("NumPy has no {}", name_of(tensor.dtype));
  Dims byte_strides;
  for (const int64_t stride : tensor.strides) {
    byte_strides.push_back(stride * size_of(tensor.dtype));
  }
  nb::capsule owner(new std::shared_ptr<void>(tensor.owner),
                    [](void* held) noexcept { delete static_cast<std::shared_ptr<void>*>(held); });
  Py_INCREF(descriptor);  // the array takes this reference
  nb::object array = nb::steal(PyArray_NewFromDescr(&PyArray_Type, descriptor, tensor.shape.size(),
                                                    tensor.shape.begin(), byte_strides.begin(),
                                                    tensor.data, NPY_ARRAY_WRITEABLE, nullptr));
  if (!array || PyArray_SetBaseObject(reinterpret_cast<PyArrayObject*>(array.ptr()),
                                      owner.release().ptr()) < 0) {
    throw nb::python_error();
  }
  return array;
}

}  // namespace plait::python
