#include "array.h"

#include "core/fail.h"
#include "dlpack.h"
#include "numpy.h"

namespace plait::python {

Array::Array(nb::handle object, std::string_view operation, std::string_view argument)
    : object_(object), is_numpy_(is_numpy(object)) {
  try {
    view_ = is_numpy_ ? view_numpy(object, keep_alive_) : view_dlpack(object, keep_alive_);
  } catch (const Error& error) {
    fail("{}: {}: {}", operation, argument, error.what());
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_Exception)) throw;
    // PyTorch's next lines are a trace of its own stack.
    const std::string cause = nb::str(error.value()).c_str();
    fail("{}: {}: cannot be read as an array: {}", operation, argument,
         cause.substr(0, cause.find('\n')));
  }
}

std::optional<Array> Array::optional(nb::handle object, std::string_view operation,
                                     std::string_view argument) {
  if (object.is_none()) return std::nullopt;
  return std::optional<Array>(std::in_place, object, operation, argument);
}

void Array::check_can_return(DType dtype, std::string_view operation) const {
  if (is_numpy_ && !numpy_has(dtype)) {
    fail("{}: NumPy has no {}; pass torch tensors, or import ml_dtypes", operation, name_of(dtype));
  }
}

nb::object Array::wrap(const Tensor& tensor) const {
  return is_numpy_ ? to_numpy(tensor) : to_dlpack_kind(tensor, object_);
}

}  // namespace plait::python
