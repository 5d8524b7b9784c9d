#include "convert.h"

#include <limits>

#include "array.h"
#include "core/fail.h"
#include "dlpack.h"
#include "plait/cuda.h"

namespace plait::python {
namespace {

[[noreturn]] void refuse(nb::handle object, std::string_view operation, std::string_view argument,
                         std::string_view expected) {
  PyErr_Clear();
  fail("{}: {} must be {}, not {:.80}", operation, argument, expected, nb::repr(object).c_str());
}

template <typename T>
void append_elements(const TensorView& view, const T* first, int axis, std::vector<int64_t>& out) {
  for (int64_t i = 0; i < view.shape[axis]; ++i) {
    const T* element = first + i * view.strides[axis];
    if (axis + 1 == view.shape.size()) {
      out.push_back(*element);
    } else {
      append_elements(view, element, axis + 1, out);
    }
  }
}

void append_integers(nb::handle object, std::string_view operation, std::string_view argument,
                     int depth, std::vector<int64_t>& out) {
  if (nb::hasattr(object, "__dlpack__")) {
    const Array array(object, operation, argument);
    const Tensor view =
        array.view().is_on_gpu() ? cuda::copy_to(array.view(), kCpu) : Tensor(array.view());
    if (view.shape.empty()) return out.push_back(to_integer(object, operation, argument));
    out.reserve(out.size() + view.size());
    if (view.dtype == DType::int64) return append_elements(view, view.as<int64_t>(), 0, out);
    if (view.dtype == DType::int32) return append_elements(view, view.as<int32_t>(), 0, out);
  }
  if (PySequence_Check(object.ptr()) == 0 && !nb::hasattr(object, "__dlpack__")) {
    refuse(object, operation, argument, "a sequence of integers");
  }
  for (const nb::handle item : object) {
    const bool is_nested = depth == 0 && !PyLong_Check(item.ptr()) &&
                           (PySequence_Check(item.ptr()) != 0 || nb::hasattr(item, "__dlpack__"));
    if (is_nested) {
      append_integers(item, operation, argument, depth + 1, out);
    } else {
      out.push_back(to_integer(item, operation, argument));
    }
  }
}

}  // namespace

int64_t to_integer(nb::handle object, std::string_view operation, std::string_view argument) {
  const int64_t value = PyLong_AsLongLong(object.ptr());
  if (value == -1 && PyErr_Occurred() != nullptr) {
    refuse(object, operation, argument, "a 64-bit integer");
  }
  return value;
}

int to_int(nb::handle object, std::string_view operation, std::string_view argument) {
  const int64_t value = to_integer(object, operation, argument);
  if (value != static_cast<int>(value)) refuse(object, operation, argument, "a 32-bit integer");
  return static_cast<int>(value);
}

double to_number(nb::handle object, std::string_view operation, std::string_view argument) {
  const double value = PyFloat_AsDouble(object.ptr());
  if (value == -1 && PyErr_Occurred() != nullptr) refuse(object, operation, argument, "a number");
  return value;
}

std::string_view to_text(nb::handle object, std::string_view operation, std::string_view argument) {
  Py_ssize_t size = 0;
  const char* text = PyUnicode_AsUTF8AndSize(object.ptr(), &size);
  if (text == nullptr) refuse(object, operation, argument, "a string");
  return {text, static_cast<size_t>(size)};
}

std::vector<int64_t> to_integers(nb::handle object, std::string_view operation,
                                 std::string_view argument) {
  std::vector<int64_t> values;
  append_integers(object, operation, argument, 0, values);
  return values;
}

std::optional<DType> to_dtype(nb::handle object, std::string_view operation,
                              std::string_view argument) {
  if (object.is_none()) return std::nullopt;
  // Naming a dtype takes microseconds, and a program has few of them.
  static const nb::handle known = nb::dict().release();
  if (PyObject* index = PyDict_GetItem(known.ptr(), object.ptr())) {
    return static_cast<DType>(PyLong_AsLong(index));
  }
  try {
    nb::object name = nb::borrow(object);
    if (is_torch_dtype(object)) {
      name = nb::str(object).attr("removeprefix")("torch.");
    } else if (!nb::isinstance<nb::str>(object)) {
      name = nb::module_::import_("numpy").attr("dtype")(object).attr("name");
    }
    const DType dtype = parse_dtype(nb::str(name).c_str());
    known[object] = static_cast<int>(dtype);
    return dtype;
  } catch (const Error& error) {
    fail("{}: {}: {}", operation, argument, error.what());
  } catch (const nb::python_error&) {
    refuse(object, operation, argument, "a dtype");
  }
}

nb::handle loaded_module(const char* name) {
  PyObject* module = PyDict_GetItemString(PyImport_GetModuleDict(), name);
  return module == Py_None ? nullptr : module;
}

}  // namespace plait::python
