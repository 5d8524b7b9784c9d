#include <algorithm>

#include "core/device.h"
#include "core/fail.h"
#include "core/overlap.h"
#include "kernels/reorder.h"
#include "kernels/row_math.h"
#include "kernels/wire.h"
#include "ops/collective.h"
#include "ops/gpu_layer.h"
#include "ops/layer_shape.h"
#include "ops/layer_work.h"
#include "ops/over_rows.h"
#include "plait/group.h"
#include "schedule/goal.h"

namespace plait {
namespace {

constexpr size_t kMaxBranches = 8;

// One rank's call of a fused layer.
class Layer {
 public:
  Layer(GroupState& group, Operation operation, const TensorView& x, std::span<Branch> branches,
        const LayerOptions& options)
      : group_(group),
        operation_(operation),
        name_(name_of(operation)),
        x_(x),
        branches_(branches),
        options_(options) {
    const int team = check_layer_options(operation, group.members.size(), options);
    need_ = {.operation = operation,
             .narrows = options.wire != DType::float32,
             .gather_inner = options.gather_inner,
             .team = team,
             .on_gpu = x.is_on_gpu()};
    for (size_t i = 0; i < branches.size(); ++i) {
      branches[i].options.x_scale = options.x_scale;
      arguments_[i].emplace(name_, x, branches[i].w, branches[i].options,
                            is_expert_layer(operation));
      check_supported({operation, x.dtype, arguments_[i]->epilogue().out_dtype, ReduceOp::sum,
                       engine_of(group, x)});
    }
    describe();
    const kernels::Weights& weights = first().weights();
    shape_ =
        divide_layer(operation, {group.members.rank, group.members.size()},
                     {first().input().rows, weights.depth, weights.columns, weights.experts},
                     options, group.extents, routing(), header_,
                     [&](std::span<const int64_t> own) { return group.exchange(header_, own); });
    for (size_t i = 0; i < branches.size(); ++i) prepare_output(i);
    if (options.norm || options.keep_gathered) prepare_second_output();
  }

  void run() {
    LayerWork work;
    work.operation = operation_;
    work.targets = {targets_.data(), branches_.size()};
    work.x_dtype = x_.dtype;
    work.wire = options_.wire;
    if (is_expert_layer(operation_)) work.routing = &routing();
    work.adds_expert_bias =
        operation_ == Operation::linear_combine && group_.members.rank % need_.team == 0;
    if (options_.keep_gathered) work.gathered = {second_rows_};

    const bool gated = first().weights().gated;
    const int64_t widest = gated ? 2 * round_up(shape_.window_columns / 2, kernels::kPanelColumns)
                                 : shape_.window_columns;
    const int64_t pass = need_.on_gpu ? shape_.window_columns : columns_per_pass(widest);
    const auto sum_bytes = [&](int64_t columns) {
      return round_up(kernels::wire_bytes(options_.wire, columns), 4);
    };
    Extents& extents = group_.extents;
    extents.row_bytes = {shape_.window_depth == 0 && !moves_scales()
                             ? 0
                             : LayerWork::row_bytes(x_.dtype, shape_.window_depth),
                         sum_bytes(pass), 0};
    const Arrays arrays{{static_cast<std::byte*>(const_cast<void*>(first().input().x)), nullptr},
                        first().input().x_stride * size_of(x_.dtype)};
    if (need_.on_gpu) {
      run_layer_on_gpu(group_, need_, options_.algorithm, header_, arrays, work);
      if (options_.norm) normalise();
      return;
    }
    extents.round_bytes = kHalfBytes;
    Executor& executor = group_.planner.choose(need_, extents, options_.algorithm).executor;
    if (!group_.members.remote.empty()) work.transfers = &executor;
    const int64_t own_columns = first().weights().product_columns();
    int64_t column = 0;
    do {
      work.columns = {std::min(column, own_columns), std::min(column + pass, own_columns)};
      // Rows travel whole, and the last pass may be narrower.
      if (column > 0) extents.row_bytes[1] = sum_bytes(std::min(pass, widest - column));
      executor.run(header_, extents, arrays, work);
    } while ((column += pass) < widest);
    if (options_.norm) normalise();
  }

  Tensor result(size_t branch) { return arguments_[branch]->finish(); }

  std::optional<Tensor> second_result() {
    if (second_ && second_rows_ != second_->data) {
      kernels::reorder(dense_at(*second_, second_rows_), *second_);
    }
    return std::move(second_);
  }

 private:
  const LinearArguments& first() const { return *arguments_.front(); }
  static Routing& routing() {
    thread_local Routing kept;
    return kept;
  }
  // Even rows with K = 0 have them.
  bool moves_scales() const {
    return x_.dtype == DType::int8 &&
           (!is_reduction(operation_) || operation_ == Operation::all_gather_linear_reduce_scatter);
  }

  // Where ranks sum, they must agree on what becomes of the sum; where rows move, on their form.
  void describe() {
    const kernels::Epilogue& epilogue = first().epilogue();
    if (operation_ == Operation::linear_combine && epilogue.bias != nullptr &&
        first().weights().gated) {
      fail("{}: it takes a bias or a gated activation, but not both", name_);
    }
    const auto bit_if = [](bool is_set, uint8_t bit) { return is_set ? bit : 0; };
    header_ = {.operation = operation_,
               .dtype = x_.dtype,
               .wire = options_.wire,
               .team = need_.team,
               .schedule = digest_of(options_.algorithm)};
    header_.options = bit_if(!options_.gather_inner, Header::kGatherOuter) |
                      bit_if(options_.norm.has_value(), Header::kNorm) |
                      bit_if(options_.keep_gathered, Header::kKeepGathered) |
                      bit_if(need_.on_gpu, Header::kOnGpu);
    if (branches_.size() > 1) return;
    header_.out_dtype = epilogue.out_dtype;
    header_.activation = epilogue.activation;
    const LinearOptions& linear = branches_.front().options;
    header_.options |= bit_if(linear.bias && linear.bias->dtype != DType::int32, Header::kBias) |
                       bit_if(linear.residual.has_value(), Header::kResidual);
  }

  void prepare_output(size_t branch) {
    LinearArguments& arguments = *arguments_[branch];
    std::optional<TensorView>& out = branches_[branch].options.out;
    // The rows of an expert layer's result change with the counts, so an `out` may have spare ones.
    if (is_expert_layer(operation_) && out && out->shape.size() == 2 &&
        out->shape[0] > shape_.result_rows) {
      out = out->slice(0, 0, shape_.result_rows);
    }
    for (size_t other = 0; other < branches_.size() && out; ++other) {
      if (other != branch) check_apart_from(*out, other);
    }
    result_shape_ = operation_ == Operation::linear_all_reduce
                        ? arguments.shape_like_x()
                        : Dims{shape_.result_rows, arguments.weights().result_columns()};
    targets_[branch] = {&arguments, arguments.prepare_output(result_shape_)};
  }

  void check_apart_from(const TensorView& out, size_t branch) const {
    const auto& [w, linear] = branches_[branch];
    if (w.packed == nullptr) check_apart(name_, out, w.plain, "w");
    if (linear.bias) check_apart(name_, out, *linear.bias, "bias");
    if (linear.residual) check_apart(name_, out, *linear.residual, "residual");
    if (linear.out) check_apart(name_, out, *linear.out, "another output");
  }

  void prepare_second_output() {
    const Dims shape =
        options_.norm ? result_shape_ : Dims{shape_.result_rows, first().weights().depth};
    const DType dtype = options_.norm ? first().epilogue().out_dtype : x_.dtype;
    if (options_.norm) {
      const auto& [weight, eps] = *options_.norm;
      check_device(name_, "the norm's weight", weight.device, x_.device);
      check_float(name_, "the norm's weight", weight.dtype);
      if (weight.shape != Dims{shape.back()}) {
        fail("{}: the norm's weight has shape {} but the result has {} columns", name_,
             to_string(weight.shape), shape.back());
      }
      if (!(eps >= 0)) {
        fail("{}: the norm's eps must not be negative or NaN, but is {}", name_, eps);
      }
      if (options_.out) check_apart(name_, *options_.out, weight, "the norm's weight");
    }
    if (const auto& out = options_.second_out) {
      check_device(name_, "second_out", out->device, x_.device);
      check_output(name_, *out, shape, dtype);
      check_apart(name_, *out, x_, "x");
      if (options_.x_scale) check_apart(name_, *out, *options_.x_scale, "x_scale");
      if (options_.norm) check_apart(name_, *out, options_.norm->weight, "the norm's weight");
      for (size_t branch = 0; branch < branches_.size(); ++branch) check_apart_from(*out, branch);
    }
    second_ = options_.second_out ? Tensor(*options_.second_out) : empty(shape, dtype, x_.device);
    second_rows_ = second_->is_dense() ? second_->data : dense_like(*second_, second_copy_).data;
  }

  // Every round reads all the weights, so it should have many rows. Where their sums would not fit
  // in the window, the columns go in several passes.
  int64_t columns_per_pass(int64_t columns) const {
    constexpr int64_t kRowsPerRound = 1024;
    constexpr int64_t kUnit = 256;
    // Beside its own partial sums, a rank may hold finished ones and those that other hosts sent.
    const int64_t room = kHalfBytes / (group_.members.remote.empty() ? 2 : 4);
    const std::vector<int64_t>& blocks = group_.extents.block_rows;
    const int64_t own_blocks =
        operation_ == Operation::linear_all_reduce ? 1 : group_.members.size();
    const int64_t rows = std::clamp<int64_t>(
        *std::max_element(blocks.begin(), blocks.end()) * own_blocks, 8 * group_.members.size(),
        std::max<int64_t>(kRowsPerRound, 8 * group_.members.size()));
    if (rows * columns * 4 <= room) return std::max<int64_t>(columns, 1);
    const int64_t most = std::max(room / (rows * 4) / kUnit * kUnit, kUnit);
    return round_up(ceil_div(columns, ceil_div(columns, most)), kUnit);
  }

  void normalise() {
    Scratch scratch;
    const TensorView weight = as_dense(options_.norm->weight, scratch);
    const kernels::Destination& result = targets_.front().result;
    if (need_.on_gpu) {
      return normalise_on_gpu(result, shape_.result_rows, second_->dtype, weight,
                              options_.norm->eps, second_rows_);
    }
    const int64_t columns = result_shape_.back();
    const int64_t size = size_of(second_->dtype);
    over_rows(shape_.result_rows, columns, [&](Range rows) {
      for (int64_t row = rows.begin; row < rows.end; ++row) {
        kernels::rms_norm(
            static_cast<const std::byte*>(result.out) + row * result.out_stride * size,
            static_cast<std::byte*>(second_rows_) + row * columns * size, second_->dtype,
            weight.data, weight.dtype, columns, options_.norm->eps);
      }
    });
  }

  GroupState& group_;
  Operation operation_;
  std::string_view name_;
  const TensorView& x_;
  std::span<Branch> branches_;
  const LayerOptions& options_;
  Need need_;
  Header header_;
  LayerShape shape_;
  Dims result_shape_;
  std::array<std::optional<LinearArguments>, kMaxBranches> arguments_;
  std::array<LayerWork::Target, kMaxBranches> targets_;
  std::optional<Tensor> second_;
  void* second_rows_ = nullptr;  // dense
  Scratch second_copy_;
};

}  // namespace

LayerResult Group::layer(Operation operation, const TensorView& x, const WeightView& w,
                         const LayerOptions& options) const {
  return state_->call(name_of(operation), [&] {
    Branch branch{w,
                  {options.bias, options.activation, options.residual, options.x_scale,
                   options.out_dtype, options.out}};
    Layer layer(*state_, operation, x, {&branch, 1}, options);
    layer.run();
    return LayerResult{layer.result(0), layer.second_result()};
  });
}

std::vector<Tensor> Group::all_gather_linear(const TensorView& x, std::span<const Branch> branches,
                                             const LayerOptions& options) const {
  return state_->call("all_gather_linear", [&] {
    if (branches.empty() || branches.size() > kMaxBranches) {
      fail("all_gather_linear: 1 to {} weights can share a gather, not {}", kMaxBranches,
           branches.size());
    }
    if (options.bias || options.residual || options.out || options.out_dtype ||
        options.activation != Activation::none) {
      fail("all_gather_linear: with several weights, each branch has its own options of linear");
    }
    thread_local std::vector<Branch> copies;
    copies.assign(branches.begin(), branches.end());
    Layer layer(*state_, Operation::all_gather_linear, x, copies, options);
    layer.run();
    std::vector<Tensor> results;
    results.reserve(branches.size() + 1);
    for (size_t i = 0; i < branches.size(); ++i) results.push_back(layer.result(i));
    if (auto gathered = layer.second_result()) results.push_back(std::move(*gathered));
    return results;
  });
}

}  // namespace plait
