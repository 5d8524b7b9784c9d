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
    matmul.execute(stream, arguments);
    stream.wait();
  }

  dnnl::stream stream{engine()};
  dnnl::matmul matmul;
  std::unordered_map<int, memory> arguments;
};

}  // namespace

Peer* onednn_peer(const char* x_type, const char* w_type, void* w, void* scales, int64_t groups,
                  int64_t m, int64_t n, int64_t k) try {
  OneDnn peer;
  dnnl::primitive_attr attributes;
  if (scales != nullptr) {
    if (groups == 1) {
      attributes.set_scales_mask(DNNL_ARG_WEIGHTS, 2);
    } else {
      attributes.set_scales(DNNL_ARG_WEIGHTS, 3, {k / groups, 1}, Type::f32);
    }
    if (x_type[1] != '8') attributes.set_fpmath_mode(dnnl::fpmath_mode::strict, true);
    peer.arguments[DNNL_ARG_ATTR_SCALES | DNNL_ARG_WEIGHTS] =
        copy_of(memory({{groups * n}, Type::f32, Tag::a}, engine(), scales));
  }
  const dnnl::matmul::primitive_desc description(engine(), {{m, k}, type_named(x_type), Tag::ab},
                                                 {{k, n}, type_named(w_type), Tag::any},
                                                 {{m, n}, Type::f32, Tag::ab}, attributes);
  if (std::string(description.impl_info_str()).starts_with("ref")) return nullptr;

  memory plain({{k, n}, type_named(w_type), Tag::ba}, engine(), w);
  memory reordered(description.weights_desc(), engine());
  dnnl::reorder(plain, reordered).execute(peer.stream, plain, reordered);
  peer.stream.wait();
  peer.matmul = dnnl::matmul(description);
  peer.arguments[DNNL_ARG_WEIGHTS] = reordered;
  peer.arguments[DNNL_ARG_SRC] = memory(description.src_desc(), engine(), nullptr);
  peer.arguments[DNNL_ARG_DST] = memory(description.dst_desc(), engine(), nullptr);
  return new OneDnn(peer);
} catch (const dnnl::error&) {
  return nullptr;
}
