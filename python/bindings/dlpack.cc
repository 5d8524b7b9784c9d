#include "dlpack.h"

#include "convert.h"
#include "core/fail.h"
#include "dlpack_abi.h"
#include "numpy.h"
#include "platform/gpu.h"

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
  if (device != dl::kCpu && device != dl::kPinnedCpu && device != dl::kCuda) {
    fail("it is neither in CPU memory nor on a CUDA GPU (DLPack device type {})", device);
  }
  void* data = static_cast<std::byte*>(description.data) + description.byte_offset;
  const DType dtype = dtype_from(description.dtype);
  const auto axes = static_cast<size_t>(description.ndim);
  const Dims shape(std::span(description.shape, axes));
  TensorView view =
      description.strides == nullptr
          ? TensorView(data, dtype, shape)
          : TensorView(data, dtype, shape, Dims(std::span(description.strides, axes)));
  if (device == dl::kCuda) view.device = description.device.device_id;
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

// Torch may leave a conjugation or negation pending, which DLPack cannot express. Asking costs as
// much as a small call. Only the imaginary part of a complex tensor is negated so, and no two of
// its elements are adjacent.
bool has_pending_sign(nb::handle object, const TensorView& view) {
  if (view.dtype < DType::complex64) {
    for (int axis = 0; axis < view.shape.size(); ++axis) {
      if (view.shape[axis] > 1 && view.strides[axis] == 1) return false;
    }
    if (view.size() == 0) return false;
  }
  return object.attr("is_conj")().is(Py_True) || object.attr("is_neg")().is(Py_True);
}

// A call goes on torch's current stream. Without torch on that GPU, it is the default stream.
void follow_torch_stream(int device) {
  const Torch* torch = loaded_torch();
  if (torch == nullptr) return;
  void* stream = nullptr;
  if (torch->exchange != nullptr) {
    if (torch->exchange->current_stream(dl::kCuda, device, &stream) != 0) throw nb::python_error();
  } else {
    const nb::object current = loaded_module("torch").attr("cuda").attr("current_stream")(device);
    stream = PyLong_AsVoidPtr(nb::object(current.attr("cuda_stream")).ptr());
  }
  cuda::set_stream(device, stream);
}

// DLPack's number for the stream on which the array will be used, or None off a GPU.
nb::object stream_for(nb::handle object) {
  if (!nb::hasattr(object, "__dlpack_device__")) return nb::none();
  const nb::object place = object.attr("__dlpack_device__")();
  if (PyLong_AsLong(nb::object(place[0]).ptr()) != dl::kCuda) return nb::none();
  const int device = to_int(nb::object(place[1]), "__dlpack_device__", "its number");
  const nb::handle torch = loaded_module("torch");
  if (torch && torch.attr("cuda").attr("is_initialized")().is(Py_True)) follow_torch_stream(device);
  void* const stream = cuda::stream(device);
  return nb::int_(stream != nullptr ? reinterpret_cast<intptr_t>(stream) : dl::kDefaultStream);
}

// The consumer names its stream, which must then wait for the call's.
void hand_over(const TensorView& result, cuda::Stream made_on, const nb::kwargs& keywords) {
  if (!result.is_on_gpu()) return;
  const nb::handle given = PyDict_GetItemString(keywords.ptr(), "stream");
  const int64_t number =
      given && !given.is_none() ? to_integer(given, "__dlpack__", "stream") : dl::kDefaultStream;
  if (number == dl::kNoStream) return;
  cuda::order_streams(
      made_on,
      {result.device, number == dl::kDefaultStream ? nullptr : reinterpret_cast<void*>(number)});
}

decltype(dl::Description::device) device_of(const TensorView& view) {
  return {view.is_on_gpu() ? dl::kCuda : dl::kCpu, std::max(view.device, 0)};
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
  description.device = device_of(tensor);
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
    if (view.is_on_gpu()) follow_torch_stream(view.device);
    return view;
  }
  if (!nb::hasattr(object, "__dlpack__")) {
    fail("expected a NumPy array, torch tensor or DLPack tensor, not {}",
         nb::inst_name(object).c_str());
  }
  nb::dict keywords;
  if (nb::object stream = stream_for(object); !stream.is_none()) keywords["stream"] = stream;
  try {
    keep_alive = object.attr("__dlpack__")("max_version"_a = nb::make_tuple(1, 0), **keywords);
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_TypeError)) throw;
    keep_alive =
        object.attr("__dlpack__")(**keywords);  // as DLPack asks, for producers older than 1.0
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
  const bool has_namespace = nb::hasattr(like, "__array_namespace__");
  if (!has_namespace && !tensor.is_on_gpu()) return to_numpy(tensor);
  const cuda::Stream stream = tensor.is_on_gpu() ? cuda::stream_of(tensor.device) : cuda::Stream();
  const auto [type, number] = device_of(tensor);
  const nb::object exporter = nb::module_::import_("types").attr("SimpleNamespace")(
      "__dlpack__"_a = nb::cpp_function([tensor, stream](const nb::kwargs& keywords) {
        hand_over(tensor, stream, keywords);
        return to_capsule(tensor);
      }),
      "__dlpack_device__"_a = nb::cpp_function(
          [type = type, number = number] { return nb::make_tuple(type, number); }));
  const nb::object library =
      has_namespace ? like.attr("__array_namespace__")()
                    : nb::module_::import_(
                          nb::object(like.type().attr("__module__").attr("partition")(".")[0]));
  return library.attr("from_dlpack")(exporter);
}

bool is_torch_dtype(nb::handle object) {
  const nb::handle module = loaded_module("torch");
  return module && object.type().is(module.attr("dtype"));
}

}  // namespace plait::python
