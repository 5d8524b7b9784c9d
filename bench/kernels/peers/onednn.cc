#include <oneapi/dnnl/dnnl.hpp>

#include <cstring>
#include <map>
#include <string>

#include "peer.h"

namespace {

using dnnl::memory;
using Type = memory::data_type;
using Tag = memory::format_tag;

const dnnl::engine& engine() {
  static const dnnl::engine cpu(dnnl::engine::kind::cpu, 0);
  return cpu;
}

Type type_named(const std::string& name) {
  static const std::map<std::string, Type> types{{"f32", Type::f32}, {"bf16", Type::bf16},
                                                 {"f16", Type::f16}, {"s8", Type::s8},
                                                 {"u8", Type::u8},   {"s4", Type::s4}};
  return types.at(name);
}

memory copy_of(const memory& original) {
  memory copy(original.get_desc(), engine());
  std::memcpy(copy.get_data_handle(), original.get_data_handle(), original.get_desc().get_size());
  return copy;
}

struct OneDnn : Peer {
  Peer* copy() const override {
    auto* other = new OneDnn(*this);
    other->arguments[DNNL_ARG_WEIGHTS] = copy_of(arguments.at(DNNL_ARG_WEIGHTS));
    return other;
  }
  void run(const void* x, void* out) override {
    arguments[DNNL_ARG_SRC].set_data_handle(const_cast<void*>(x));
    arguments[DNNL_ARG_DST].set_data_handle(out);
    primitive.execute(stream, arguments);
    stream.wait();
  }

  dnnl::stream stream{engine()};
  dnnl::primitive primitive;
  std::unordered_map<int, memory> arguments;
};

template <typename Description>
Peer* finish(OneDnn& peer, const Description& description, memory plain) {
  if (std::string(description.impl_info_str()).starts_with("ref")) return nullptr;
  memory reordered(description.weights_desc(), engine());
  if (reordered.get_desc() == plain.get_desc()) {
    reordered = copy_of(plain);
  } else {
    dnnl::reorder(plain, reordered).execute(peer.stream, plain, reordered);
    peer.stream.wait();
  }
  peer.primitive = dnnl::primitive(description);
  peer.arguments[DNNL_ARG_WEIGHTS] = reordered;
  peer.arguments[DNNL_ARG_SRC] = memory(description.src_desc(), engine(), nullptr);
  peer.arguments[DNNL_ARG_DST] = memory(description.dst_desc(), engine(), nullptr);
  return new OneDnn(peer);
}

}  // namespace

Peer* onednn_peer(const char* x_type, const char* w_type, void* w, void* scales, int64_t groups,
                  int64_t m, int64_t n, int64_t k) try {
  const Type of_x = type_named(x_type);
  const Type of_w = type_named(w_type);
  OneDnn peer;
  dnnl::primitive_attr attributes;
  if (scales != nullptr) {
    peer.arguments[DNNL_ARG_ATTR_SCALES | DNNL_ARG_WEIGHTS] =
        copy_of(memory({{groups * n}, Type::f32, Tag::a}, engine(), scales));
  }
  // Without VNNI, its integer matmul repacks the weights at each call, and a 1 x 1 convolution does
  // not.
  if (of_x == Type::u8) {
    attributes.set_scales_mask(DNNL_ARG_WEIGHTS, 1);
    const dnnl::convolution_forward::primitive_desc description(
        engine(), dnnl::prop_kind::forward_inference, dnnl::algorithm::convolution_direct,
        {{1, k, 1, m}, of_x, Tag::nhwc}, {{n, k, 1, 1}, of_w, Tag::any},
        {{1, n, 1, m}, Type::f32, Tag::nhwc}, {1, 1}, {0, 0}, {0, 0}, attributes);
    return finish(peer, description, memory({{n, k, 1, 1}, of_w, Tag::oihw}, engine(), w));
  }
  if (scales != nullptr) {
    if (groups == 1) {
      attributes.set_scales_mask(DNNL_ARG_WEIGHTS, 2);
    } else {
      attributes.set_scales(DNNL_ARG_WEIGHTS, 3, {k / groups, 1}, Type::f32);
    }
    attributes.set_fpmath_mode(dnnl::fpmath_mode::strict, true);
  }
  const dnnl::matmul::primitive_desc description(
      engine(), {{m, k}, of_x, Tag::ab}, {{k, n}, of_w, of_w == Type::s4 ? Tag::ab : Tag::any},
      {{m, n}, Type::f32, Tag::ab}, attributes);
  return finish(peer, description,
                memory({{k, n}, of_w, of_w == Type::s4 ? Tag::ab : Tag::ba}, engine(), w));
} catch (const dnnl::error&) {
  return nullptr;
}
