#include "dlpack.h"

#include "convert.h"
#include "core/fail.h"
#include "dlpack_abi.h"
#include "numpy.h"

namespace plait::python {
namespace {

using namespace nb::literals;

// DLPack's type code for each DType.
constexpr std::array<uint8_t, kDTypeCount> kTypeCodes{6,  0,  1, 0, 1, 0, 1, 0, 1,
                                                      10, 12, 2, 4, 2, 2, 5, 5};

struct Torch {
  nb::handle tensor_type;
  nb::handle to_dlpack;
  const dl::Exchange* exchange = nullptr;
};

// Null until the program has imported torch.
const Torch* loaded_torch() {
  static Torch torch;
  if (torch.tensor_type) return &torch;
  const nb::handle module = loaded_module("torch");
  if (!module) return nullptr;
  nb::object type = module.attr("Tensor");
  const nb::object capsule = nb::getattr(type, "__dlpack_c_exchange_api__", nb::none());
  if (PyCapsule_IsValid(capsule.ptr(), "dlpack_exchange_api") != 0) {
    const auto* exchange = static_cast<dl::Exchange*>(nb::borrow<nb::capsule>(capsule).data());
    if (exchange->major == 1 && exchange->describe != nullptr) torch.exchange = exchange;
  }
  torch.to_dlpack = nb::object(module.attr("to_dlpack")).release();
  torch.tensor_type = type.release();
  return &torch;
}

const Torch* torch_of(nb::handle object) {
  const Torch* torch = loaded_torch();
  if (torch == nullptr) return nullptr;
  auto* type = reinterpret_cast<PyTypeObject*>(torch->tensor_type.ptr());
  return PyObject_TypeCheck(object.ptr(), type) ? torch : nullptr;
}

DType dtype_from(nb::dlpack::dtype type) {
  for (int i = kDTypeCount - 1; i >= 0 && type.lanes == 1; --i) {
    const auto dtype = static_cast<DType>(i);
    if (kTypeCodes[i] == type.code && 8 * size_of(dtype) == type.bits) return dtype;
  }
  fail("its dtype (DLPack code {}, {} bits) is not one of Plait's", type.code, type.bits);
}

TensorView view_from(const dl::Description& description) {
  const int32_t device = description.device.device_type;
  if (device != dl::kCpu && device != dl::kPinnedCpu) {
    fail("it is not in CPU memory (DLPack device type {})", device);
  }
  void* data = static_cast<std::byte*>(description.data) + description.byte_offset;
  const DType dtype = dtype_from(description.dtype);
  const auto axes = static_cast<size_t>(description.ndim);
  const Dims shape(std::span(description.shape, axes));
  const TensorView view =
      description.strides == nullptr
          ? TensorView(data, dtype, shape)
          : TensorView(data, dtype, shape, Dims(std::span(description.strides, axes)));
  if (description.data == nullptr && view.size() != 0) fail("it has no elements in memory");
  return view;
}

// The capsule is left unconsumed, so dropping it releases the tensor.
TensorView view_capsule(nb::handle capsule) {
  if (PyCapsule_IsValid(capsule.ptr(), "dltensor") != 0) {
    return view_from(
        static_cast<dl::Managed*>(nb::borrow<nb::capsule>(capsule).data())->description);
  }
  const auto* tensor =
      static_cast<dl::Versioned*>(PyCapsule_GetPointer(capsule.ptr(), "dltensor_versioned"));
  if (tensor == nullptr) throw nb::python_error();
  if (tensor->major != 1) fail("it uses DLPack {}, and Plait reads version 1", tensor->major);
  TensorView view = view_from(tensor->description);
  view.writable = (tensor->flags & (dl::kReadOnly | dl::kCopied)) == 0;
  return view;
}

TensorView view_torch(const Torch& torch, nb::handle object, nb::object& keep_alive) {
  if (torch.exchange == nullptr) return view_capsule(keep_alive = torch.to_dlpack(object));
  dl::Description description;
  if (torch.exchange->describe(object.ptr(), &description) != 0) throw nb::python_error();
  return view_from(description);
}

// Torch may leave a conjugation or negation pending, which DLPack cannot express. Only the
// imaginary part of a complex tensor is negated so, and asking costs as much as a small call.
bool has_pending_sign(nb::handle object, const TensorView& view) {
  const bool is_complex = view.dtype >= DType::complex64;
  if (!is_complex && view.size() > 1 && view.is_dense()) return false;
  return object.attr("is_conj")().is(Py_True) || object.attr("is_neg")().is(Py_True);
}

// A copy of the tensor's handle, kept until the consumer releases it.
template <typename Managed>
Managed* export_tensor(const Tensor& tensor) {
  struct Holder {
    Managed managed{};
    Tensor tensor;
  };
  auto* holder = new Holder{.tensor = tensor};
  dl::Description& description = holder->managed.description;
  description.data = tensor.data;
  description.device = {dl::kCpu, 0};
  description.ndim = tensor.shape.size();
  description.dtype = {kTypeCodes[static_cast<size_t>(tensor.dtype)],
                       static_cast<uint8_t>(8 * size_of(tensor.dtype)), 1};
  description.shape = &holder->tensor.shape[0];
  description.strides = &holder->tensor.strides[0];
  holder->managed.context = holder;
  holder->managed.release = [](Managed* self) { delete static_cast<Holder*>(self->context); };
  return &holder->managed;
}

nb::object to_capsule(const Tensor& tensor) {
  return nb::steal(
      PyCapsule_New(export_tensor<dl::Managed>(tensor), "dltensor", [](PyObject* self) {
        // A consumer renames the capsule when it takes the tensor over.
        if (PyCapsule_IsValid(self, "dltensor") == 0) return;
        auto* managed = static_cast<dl::Managed*>(PyCapsule_GetPointer(self, "dltensor"));
        managed->release(managed);
      }));
}

}  // namespace

TensorView view_dlpack(nb::handle object, nb::object& keep_alive) {
  if (const Torch* torch = torch_of(object)) {
    TensorView view = view_torch(*torch, object, keep_alive);
    if (has_pending_sign(object, view)) {
      const nb::object resolved = object.attr("resolve_conj")().attr("resolve_neg")();
      view = view_capsule(keep_alive = torch->to_dlpack(resolved));
      view.writable = false;
    }
    return view;
  }
  if (!nb::hasattr(object, "__dlpack__")) {
    fail("expected a NumPy array, torch tensor or DLPack tensor, not {}",
         nb::inst_name(object).c_str());
  }
  try {
    keep_alive = object.attr("__dlpack__")("max_version"_a = nb::make_tuple(1, 0));
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_TypeError)) throw;
    keep_alive = object.attr("__dlpack__")();  // as DLPack asks, for producers older than 1.0
  }
  return view_capsule(keep_alive);
}

nb::object to_torch(const Tensor& tensor) {
  const dl::Exchange* exchange = loaded_torch()->exchange;
  if (exchange == nullptr) return loaded_module("torch").attr("from_dlpack")(to_capsule(tensor));
  auto* exported = export_tensor<dl::Versioned>(tensor);
  exported->major = 1;
  PyObject* result = nullptr;
  if (exchange->import_managed(exported, &result) != 0) throw nb::python_error();
  return nb::steal(result);
}

nb::object to_dlpack_kind(const Tensor& tensor, nb::handle like) {
  if (torch_of(like) != nullptr) return to_torch(tensor);
  if (!nb::hasattr(like, "__array_namespace__")) return to_numpy(tensor);
  const nb::object exporter = nb::module_::import_("types").attr("SimpleNamespace")(
      "__dlpack__"_a = nb::cpp_function([tensor](const nb::kwargs&) { return to_capsule(tensor); }),
      "__dlpack_device__"_a = nb::cpp_function([] { return nb::make_tuple(dl::kCpu, 0); }));
  return like.attr("__array_namespace__")().attr("from_dlpack")(exporter);
}

bool is_torch_dtype(nb::handle object) {
  const nb::handle module = loaded_module("torch");
  return module && object.type().is(module.attr("dtype"));
}

}  // namespace plait::python
