#include "kernels/epilogue.h"

#include <algorithm>

#include "kernels/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/epilogue.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/activations-inl.h"

HWY_BEFORE_NAMESPACE();
namespace plait::kernels::HWY_NAMESPACE {
namespace {

HWY_NOINLINE void add_matrix(SumTile tile, const void* matrix, DType dtype, int64_t stride) {
  with_float_type(dtype, [&]<typename T>(T) HWY_ATTR {
    for (int64_t row = 0; row < tile.rows; ++row) {
      float* sums = tile.sums + row * tile.stride;
      const T* terms = static_cast<const T*>(matrix) + row * stride;
      for_each_vector(tile.columns, [=](int64_t i, auto... rest) HWY_ATTR {
        const Floats sum = load_floats(sums + i, rest...) + load_floats(terms + i, rest...);
        store_floats(sum, sums + i, rest...);
      });
    }
  });
}

void add_bias(const SumTile& tile, const Epilogue& epilogue) {
  add_matrix(tile, advanced(epilogue.bias, tile.first_column, epilogue.bias_dtype),
             epilogue.bias_dtype, 0);
}

template <Floats (*kFunction)(Floats)>
HWY_NOINLINE void map_tile(SumTile tile) {
  for (int64_t row = 0; row < tile.rows; ++row) {
    float* sums = tile.sums + row * tile.stride;
    for_each_vector(tile.columns, [=](int64_t i, auto... rest) HWY_ATTR {
      store_floats(kFunction(load_floats(sums + i, rest...)), sums + i, rest...);
    });
  }
}

void activate(Activation activation, const SumTile& tile) {
  switch (activation) {
    case Activation::none:
      return;
    case Activation::relu:
      return map_tile<relu>(tile);
    case Activation::silu:
    case Activation::swiglu:
      return map_tile<silu>(tile);
    case Activation::gelu:
    case Activation::geglu:
      return map_tile<gelu>(tile);
    case Activation::gelu_tanh:
      return map_tile<gelu_tanh>(tile);
  }
}

// Leaves the results in the tile's first half, and returns that half.
SumTile apply_gate(const Epilogue& epilogue, const SumTile& tile) {
  SumTile results = tile;
  results.first_column = tile.first_column / 2;
  results.columns = std::min(tile.columns / 2, epilogue.result_columns - results.first_column);
  for (int64_t column = 0; column < results.columns; column += kPanelColumns) {
    SumTile gate{tile.sums + 2 * column, tile.stride, tile.rows, results.first_column + column,
                 std::min(kPanelColumns, results.columns - column)};
    if (epilogue.bias != nullptr) {
      SumTile up = gate;
      up.sums += kPanelColumns;
      up.first_column += epilogue.result_columns;
      add_bias(gate, epilogue);
      add_bias(up, epilogue);
    }
    gate.columns = kPanelColumns;
    activate(epilogue.activation, gate);
    for (int64_t row = 0; row < tile.rows; ++row) {
      const float* pair = gate.sums + row * tile.stride;
      float* products = tile.sums + row * tile.stride + column;
      for (int i = 0; i < kPanelColumns; i += kLanes) {
        store_floats(load_floats(pair + i) * load_floats(pair + kPanelColumns + i), products + i);
      }
    }
  }
  return results;
}

template <typename T>
HWY_INLINE void store_tile(SumTile tile, T* out, int64_t stride) {
  for (int64_t row = 0; row < tile.rows; ++row) {
    const float* sums = tile.sums + row * tile.stride;
    T* results = out + row * stride;
    if (tile.columns < kLanes) {
      store_floats(load_floats(sums, tile.columns), results, tile.columns);
      continue;
    }
    // The last vector may overlap the one before it.
    const int64_t last = tile.columns - kLanes;
    for (int64_t i = 0; i < last; i += kLanes) store_floats(load_floats(sums + i), results + i);
    store_floats(load_floats(sums + last), results + last);
  }
}

}  // namespace

void run_epilogue(const Epilogue& epilogue, const SumTile& sums, const Destination& destination) {
  SumTile tile = sums;
  if (is_gated(epilogue.activation)) {
    tile = apply_gate(epilogue, sums);
  } else {
    if (epilogue.bias != nullptr) add_bias(tile, epilogue);
    activate(epilogue.activation, tile);
  }
  if (destination.residual != nullptr) {
    add_matrix(tile, destination.residual, epilogue.residual_dtype, destination.residual_stride);
  }
  const DType stored = size_of(epilogue.out_dtype) == 4 ? DType::float32 : epilogue.out_dtype;
  with_float_type(stored, [&]<typename T>(T) HWY_ATTR {
    store_tile(tile, static_cast<T*>(destination.out), destination.out_stride);
  });
}

}  // namespace plait::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace plait::kernels {

HWY_EXPORT(run_epilogue);

void apply_epilogue(const Epilogue& epilogue, const SumTile& tile, const Destination& destination) {
  HWY_DYNAMIC_DISPATCH(run_epilogue)(epilogue, tile, destination);
}

}  // namespace plait::kernels
#endif
