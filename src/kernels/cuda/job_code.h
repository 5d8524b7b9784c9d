#pragma once

#include "kernels/cuda/elements.h"
#include "kernels/wire.h"

// All of Plait's own device code. `run` is one thread's part of a map. A fold `merge`s what it
// `measure`s of each run of a segment, starting from 0, and then `finish`es each run.

namespace plait::cuda {

PLAIT_FORMULA void run(const Copy& job, int64_t row, int64_t column) {
  const std::byte* from = job.from + column * job.from_strides[job.axes - 1];
  std::byte* to = job.to + column * job.to_strides[job.axes - 1];
  for (int axis = job.axes - 2; axis >= 0; --axis) {
    const int64_t outer = axis > 0 ? row / job.shape[axis] : 0;
    const int64_t index = row - outer * job.shape[axis];
    from += index * job.from_strides[axis];
    to += index * job.to_strides[axis];
    row = outer;
  }
  const auto move = [&]<typename T>(T) {
    if (job.size == sizeof(T)) *reinterpret_cast<T*>(to) = *reinterpret_cast<const T*>(from);
  };
  move(Run<uint32_t, 4>{}), move(uint64_t{}), move(uint32_t{}), move(uint16_t{}), move(uint8_t{});
}

PLAIT_FORMULA void run(const Convert& job, int64_t row, int64_t column) {
  const int64_t expert = row < job.rows_of_expert ? 0 : row / job.rows_of_expert;
  const int64_t from_row = row - expert * job.rows_of_expert;
  const int64_t count = from_row < job.from_rows ? job.from_columns - column : 0;
  Matrix from = job.from;
  from.data += expert * job.expert_stride;
  Run<float> values{};
  if (count > 0 && job.is_int4) {
    const uint32_t nibbles = row_of<const uint32_t>(from, from_row)[column / kRun];
    for_each_lane([&](int i) { values[i] = static_cast<float>(nibbles >> 4 * i & 15) - 8; });
  } else if (count > 0) {
    values = load_floats<int8_t, Float8E4M3, uint8_t, int16_t, int32_t, int64_t, double>(
        from, from_row, column, count, job.column_stride);
  }
  const int64_t first_group = (expert * job.from_rows + from_row) * job.groups;
  for_each_lane([&](int i) {
    if (i >= count) {
      values[i] = job.fill;
    } else if (job.offsets != nullptr || job.scales != nullptr) {
      const int64_t group = first_group + static_cast<int32_t>(column + i) / job.group_size;
      if (job.offsets != nullptr) values[i] += job.offsets[group];
      if (job.scales != nullptr) values[i] *= job.scales[group];
    }
  });
  store_floats<int8_t, Float8E4M3>(values, job.to, row, column, job.columns - column);
}

PLAIT_FORMULA Run<float> load_term(const Matrix& term, int64_t row, int64_t column, int64_t count) {
  if (!is_stored_in_blocks(term.dtype)) {
    return load_floats(term, row, column, count);
  }
  // After a gate's columns a run may lie in two blocks.
  Run<float> values{};
  for_each_lane([&](int i) {
    if (i >= count) return;
    const std::byte* block = row_of<const std::byte>(term, row) +
                             (column + i) / kernels::kWireBlock * kernels::kWireBlockBytes;
    with_type<int8_t, Float8E4M3>(term.dtype, [&]<typename T>(T) {
      const T value = reinterpret_cast<const T*>(block + 4)[(column + i) % kernels::kWireBlock];
      values[i] = cast<float>(value) * *reinterpret_cast<const float*>(block);
    });
  });
  return values;
}

// All that comes before the activation. `factor` is the place of the column's bias and scale.
PLAIT_FORMULA Run<float> load_sums(const Finish& job, int64_t row, int64_t column, int64_t factor,
                                   int64_t count) {
  Run<int32_t> integer_bias{};
  if (job.integer_bias != nullptr) integer_bias = load(job.integer_bias + factor, count);
  Run<float> sums;
  if (job.terms[0].dtype == DType::int32) {
    const Run<int32_t> totals = load(row_of<const int32_t>(job.terms[0], row) + column, count);
    for_each_lane([&](int i) { sums[i] = cast<float>(int64_t{totals[i]} + integer_bias[i]); });
  } else {
    for (int term = 0; term < job.count; ++term) {
      const Run<float> values = load_term(job.terms[term], row, column, count);
      for_each_lane([&](int i) { sums[i] = term == 0 ? values[i] : sums[i] + values[i]; });
    }
    if (job.integer_bias != nullptr) {
      for_each_lane([&](int i) { sums[i] += cast<float>(integer_bias[i]); });
    }
  }
  if (job.column_scales != nullptr) {
    const Run<float> scales = load(job.column_scales + factor, count);
    for_each_lane([&](int i) { sums[i] *= scales[i]; });
  }
  if (job.row_scales != nullptr) {
    const float scale = job.row_scales[row * job.row_scale_stride];
    for_each_lane([&](int i) { sums[i] *= scale; });
  }
  if (job.bias.data != nullptr) {
    const Run<float> bias = load_floats(job.bias, 0, factor, count);
    for_each_lane([&](int i) { sums[i] += bias[i]; });
  }
  return sums;
}

PLAIT_FORMULA float activate(Activation activation, float x) {
  switch (activation) {
    case Activation::none:
      break;
    case Activation::relu:
      return relu(x);
    case Activation::silu:
    case Activation::swiglu:
      return silu(x);
    case Activation::gelu:
    case Activation::geglu:
      return gelu(x);
    case Activation::gelu_tanh:
      return gelu_tanh(x);
  }
  return x;
}

PLAIT_FORMULA void run(const Finish& job, int64_t row, int64_t column) {
  int expert = 0;
  for (int last = job.experts - 1; expert < last;) {
    const int middle = (expert + last) / 2;
    if (job.ends[middle] > row) {
      last = middle;
    } else {
      expert = middle + 1;
    }
  }
  const bool gated = is_gated(job.activation);
  const int64_t count = job.columns - column;
  const int64_t factor = expert * (gated ? 2 : 1) * job.columns + column;
  Run<float> values = load_sums(job, row, column, factor, count);
  for_each_lane([&](int i) { values[i] = activate(job.activation, values[i]); });
  if (gated) {
    const Run<float> up = load_sums(job, row, column + job.columns, factor + job.columns, count);
    for_each_lane([&](int i) { values[i] *= up[i]; });
  }
  if (job.residual.data != nullptr) {
    const Run<float> residual = load_floats(job.residual, row, column, count);
    for_each_lane([&](int i) { values[i] += residual[i]; });
  }
  store_floats(values, job.out, row, column, count);
}

// Applies `op` if it is one of these.
template <ReduceOp... kOps, typename T>
PLAIT_FORMULA void combine_runs(ReduceOp op, Run<T>& so_far, const Run<T>& next) {
  for_each_lane([&](int i) {
    ((so_far[i] = op == kOps ? combine_exact<kOps>(so_far[i], next[i]) : so_far[i]), ...);
  });
}

PLAIT_FORMULA void run(const Reduce<true>& job, int64_t /*row*/, int64_t column) {
  using enum ReduceOp;
  const int64_t count = job.columns - column;
  Run<float> result{};
  for (int term = 0; term < job.count; ++term) {
    const auto values =
        load_floats<int8_t, Float8E4M3, Float8E5M2>(job.terms[term], 0, column, count);
    if (term == 0) {
      result = values;
    } else {
      combine_runs<sum, prod, min, max>(job.op, result, values);
    }
  }
  if (job.divisor != 1) for_each_lane([&](int i) { result[i] /= cast<float>(job.divisor); });
  store_floats<Float8E4M3, Float8E5M2>(result, job.out, 0, column, count);
}

template <typename T, ReduceOp... kOps>
PLAIT_FORMULA void reduce_as(const Reduce<false>& job, int64_t column) {
  const int64_t count = job.columns - column;
  Run<T> result = load(row_of<const T>(job.terms[0], 0) + column, count);
  for (int term = 1; term < job.count; ++term) {
    combine_runs<kOps...>(job.op, result,
                          load(row_of<const T>(job.terms[term], 0) + column, count));
  }
  if constexpr (std::is_floating_point_v<T>) {
    if (job.divisor != 1) for_each_lane([&](int i) { result[i] /= cast<T>(job.divisor); });
  }
  store(result, row_of<T>(job.out, 0) + column, count);
}

// small_kernels.cc has put the reduction into one of these forms.
PLAIT_FORMULA void run(const Reduce<false>& job, int64_t /*row*/, int64_t column) {
  using enum ReduceOp;
  const DType dtype = job.out.dtype;
  with_type<uint8_t, uint16_t, uint32_t, uint64_t>(dtype, [&]<typename T>(T) {
    reduce_as<T, sum, prod, min, max, bit_and, bit_or, bit_xor>(job, column);
  });
  with_type<int8_t, int16_t, int32_t, int64_t>(
      dtype, [&]<typename T>(T) { reduce_as<T, min, max>(job, column); });
  if (dtype == DType::float64) reduce_as<double, sum, prod, min, max>(job, column);
  if (dtype == DType::complex64) reduce_as<Complex<float>, prod>(job, column);
  if (dtype == DType::complex128) reduce_as<Complex<double>, prod>(job, column);
}

template <typename Element, typename Factor>
PLAIT_FORMULA void run(const Addr<Element, Factor>& job, int64_t first_row, int64_t column) {
  constexpr int kRows = Addr<Element, Factor>::kRows;
  constexpr int kColumns = Addr<Element, Factor>::kColumns;
  // Narrower integers would be multiplied as ints, and overflow.
  using Wide = std::conditional_t<sizeof(Factor) < 4, uint32_t, Factor>;
  const auto widen = [](Element value) -> Wide { return cast<Factor>(value); };
  const int64_t count = job.columns - column;
  // All loads come first, since out may be x and so no load could pass a store.
  Run<Element, kColumns> x[kRows] = {};
  Wide u[kRows] = {};
  for_each_lane<kRows>([&](int r) {
    const int64_t row = first_row + r;
    if (row >= job.rows) return;
    u[r] = Wide{job.u_scale} * widen(job.u[row * job.u_stride]);
    if (job.x == nullptr) return;
    x[r] = load<kColumns>(job.x + row * job.x_strides[0] + column * job.x_strides[1], count,
                          job.x_strides[1]);
  });
  const auto v = load<kColumns>(job.v + column * job.v_stride, count, job.v_stride);
  for_each_lane<kRows>([&](int r) {
    if (first_row + r >= job.rows) return;
    Run<Element, kColumns> results;
    for_each_lane<kColumns>([&](int i) {
      const Wide factor = Wide{job.v_scale} * widen(v[i]);
      const Wide result = job.x == nullptr ? combine<AddrForm::unread, Wide>(0, 0, u[r], factor)
                                           : combine<AddrForm::scaled, Wide>(
                                                 job.beta, widen(x[r][i]), u[r], factor);
      results[i] = cast<Element>(static_cast<Factor>(result));
    });
    store(results, job.out + (first_row + r) * job.out_stride + column, count);
  });
}

PLAIT_FORMULA void list_group(const GroupTable& table, int64_t index, const Group& group) {
  table.x[index] = group.x;
  table.w[index] = group.w;
  table.out[index] = group.out;
  for_each_lane<3>([&](int i) {
    table.strides[i][index] = group.strides[i];
    table.shapes[3 * index + i] = group.shape[i];
  });
}

PLAIT_FORMULA void run(const ListGroups& job, int64_t /*row*/, int64_t index) {
  list_group(job.table, job.first + index, job.groups[index]);
}

PLAIT_FORMULA void run(const CountGroups& job, int64_t /*row*/, int64_t expert) {
  int64_t begin = 0;
  int64_t end = 0;
  for (int64_t i = 0; i <= expert; ++i) {
    const int64_t value = job.given.dtype == DType::int32 ? *row_of<const int32_t>(job.given, i)
                                                          : *row_of<const int64_t>(job.given, i);
    const int64_t least = job.are_ends ? end : 0;
    const int64_t room = job.all.shape[0] - end;
    begin = end;
    if (value > least) end += value - least < room ? value - least : room;
  }
  Group group = job.all;
  group.shape[0] = static_cast<int32_t>(end - begin);
  group.x += begin * job.x_row_bytes;
  group.w += expert * job.expert_bytes;
  group.out += begin * job.out_row_bytes;
  list_group(job.table, expert, group);
  job.ends[expert] = static_cast<int32_t>(end);
}

PLAIT_FORMULA float merge(const Normalise& /*job*/, float a, float b) { return a + b; }

PLAIT_FORMULA float measure(const Normalise& job, int64_t row, int64_t column) {
  const Run<float> values = load_floats(job.from, row, column, job.length - column);
  float squares = 0;
  for_each_lane([&](int i) { squares = mul_add(values[i], values[i], squares); });
  return squares;
}

PLAIT_FORMULA void finish(const Normalise& job, int64_t row, int64_t column, float squares) {
  const int64_t count = job.length - column;
  const float factor = 1 / sqrtf(squares / cast<float>(job.length) + job.eps);
  const Run<float> weights = load_floats(job.weight, 0, column, count);
  Run<float> values = load_floats(job.from, row, column, count);
  for_each_lane([&](int i) { values[i] = values[i] * factor * weights[i]; });
  store_floats(values, job.to, row, column, count);
}

// How many of a segment's values there are from `offset` on. A row's last segment may be short.
PLAIT_FORMULA int64_t left_of(const Quantise& job, int64_t group, int64_t offset) {
  const int64_t rest = job.columns - group * job.length;
  return (rest < job.length ? rest : job.length) - offset;
}

PLAIT_FORMULA float merge(const Quantise& /*job*/, float a, float b) {
  return combine_exact<ReduceOp::max>(a, b);
}

PLAIT_FORMULA float measure(const Quantise& job, int64_t segment, int64_t offset) {
  const int64_t group = segment % job.groups;
  const Run<float> values = load_floats(job.from, segment / job.groups, group * job.length + offset,
                                        left_of(job, group, offset));
  float largest = 0;
  for_each_lane([&](int i) { largest = merge(job, largest, magnitude_of(values[i])); });
  return largest;
}

// A value that is not finite gives a NaN scale, and zeros.
PLAIT_FORMULA void finish(const Quantise& job, int64_t segment, int64_t offset, float largest) {
  const int64_t row = segment / job.groups;
  const int64_t group = segment % job.groups;
  const int64_t count = left_of(job, group, offset);
  const bool is_int8 = job.to.dtype == DType::int8;
  const float limit = is_int8 ? 127 : 448;
  const float scale = largest < INFINITY ? largest / limit : NAN;
  if (offset == 0) row_of<float>(job.scales, row)[group * job.scale_stride] = scale;
  Run<float> values = load_floats(job.from, row, group * job.length + offset, count);
  for_each_lane([&](int i) {
    const float ratio = scale > 0 ? fminf(fmaxf(values[i] / scale, -limit), limit) : 0;
    values[i] = is_int8 ? rintf(ratio) : ratio;
  });
  store_floats<int8_t, Float8E4M3>(values, job.to, row, group * job.group_stride + offset, count);
}

}  // namespace plait::cuda
