#pragma once

#include <memory>
#include <optional>
#include <string_view>

#include "plait/layout.h"
#include "plait/tensor.h"

namespace plait {

namespace kernels {
struct Weights;
}

// How a weight's elements are stored. fp8 is e4m3.
enum class WeightKind : uint8_t { float32, bfloat16, float16, int8, int4, fp8 };
inline constexpr int kWeightKindCount = static_cast<int>(WeightKind::fp8) + 1;

std::string_view name_of(WeightKind kind);
// "bf16" and the like work too. Throws for an unknown name, and lists the known ones.
WeightKind parse_weight_kind(std::string_view name);

// A weight in the order that the kernels read it. It never changes, so copies share their memory
// and threads may use it at once.
class PackedWeight {
 public:
  explicit PackedWeight(std::shared_ptr<const kernels::Weights> weights)
      : weights_(std::move(weights)) {}

  // [N, K], or [L, N, K] for experts.
  Dims shape() const;
  WeightKind kind() const;
  // Nothing unless it has scales for groups along K.
  std::optional<int64_t> group_size() const;
  // int8 if float activations are quantised on the fly.
  std::optional<DType> activations() const;
  bool gated() const;
  // The memory that it takes, with scales and padding.
  int64_t bytes() const;
  // The float32 array that it stands for.
  Tensor dequantize() const;

  const kernels::Weights& weights() const { return *weights_; }

 private:
  std::shared_ptr<const kernels::Weights> weights_;
};

// The weight argument of an operation: a packed weight or a plain array, which must outlive it.
struct WeightView {
  WeightView(const PackedWeight& packed) : packed(&packed) {}
  WeightView(const TensorView& plain) : plain(plain) {}

  const PackedWeight* packed = nullptr;
  TensorView plain;
};

struct PackOptions {
  // Interleaves the gate's and the up projection's rows, as swiglu and geglu need.
  bool gated = false;
  // The array is then a buffer that holds an [N, K] matrix in this layout.
  std::optional<Layout> layout;

  // For int8 and fp8 arrays, which stand for (q + offset) * scale. Each has shape [], [N],
  // [N, ceil(K / group_size)] or, for fp8, [ceil(N / 128), ceil(K / 128)]; experts add a leading L.
  std::optional<TensorView> scale;
  std::optional<TensorView> offset;
  std::optional<int64_t> group_size;
  // 4 for int8 values from -8 to 7.
  int bits = 8;
  // int8 quantises float activations on the fly.
  std::optional<DType> activations;
};

// Copies a weight of shape [N, K], or [L, N, K] for experts, with any strides. It keeps its dtype.
PackedWeight pack(const TensorView& weight, const PackOptions& options = {});

struct QuantizeOptions {
  // Per output channel if not given. Scales of groups are kept as bfloat16.
  std::optional<int64_t> group_size;
  std::optional<DType> activations;
  bool gated = false;
};

// Quantises a float weight symmetrically to int8, int4 or fp8. Throws if a value is not finite.
PackedWeight quantize(const TensorView& weight, WeightKind kind,
                      const QuantizeOptions& options = {});

}  // namespace plait
