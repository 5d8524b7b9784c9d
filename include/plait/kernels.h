#pragma once

#include <functional>
#include <string>
#include <variant>
#include <vector>

#include "plait/addr.h"
#include "plait/linear.h"

// The catalog. The operations choose from it by themselves; this is for looking, and for running
// one kernel on purpose.

namespace plait {

struct KernelDescription {
  std::string name;
  // "linear", which also serves matmul and the grouped operations, "addr" or "reduce".
  std::string kind;
  std::string device;
  std::string instruction_set;
  std::vector<std::string> dtypes;  // of x
  std::string weights;              // their kind; empty for addr
  // Of the weight: "packed", or a plain [N, K] that is "row_major", "column_major" or "strided".
  std::vector<std::string> layouts;
  // The rows and columns that it computes at once, for each height of tile.
  std::vector<std::pair<int, int>> tiles;
};

// An operation's arguments. The arrays and the weight must outlive whatever is made from them.
struct LinearCall {
  TensorView x;
  WeightView w;
  LinearOptions options;
};
struct AddrCall {
  TensorView x, u, v;
  AddrOptions options;
};
using KernelCall = std::variant<LinearCall, AddrCall>;

// A kernel with its arguments and its tiling. Each run reads what the arrays then hold.
struct PreparedKernel {
  int64_t workspace_size = 0;  // bytes in each thread; Plait keeps them from call to call
  std::function<Tensor()> run;
};

class Kernel {
 public:
  // The function throws if the kernel cannot run the call, and says why.
  Kernel(KernelDescription description, std::function<PreparedKernel(const KernelCall&)> prepare)
      : description_(std::move(description)), prepare_(std::move(prepare)) {}

  const KernelDescription& description() const { return description_; }
  bool can_run(const KernelCall& call) const;
  // These throw unless it can.
  PreparedKernel prepare(const KernelCall& call) const { return prepare_(call); }
  int64_t workspace_size(const KernelCall& call) const { return prepare(call).workspace_size; }
  Tensor run(const KernelCall& call) const { return prepare(call).run(); }

 private:
  KernelDescription description_;
  std::function<PreparedKernel(const KernelCall&)> prepare_;
};

// An empty one matches everything. A dtype matches x's or the weights' kind.
struct KernelFilters {
  std::string kind;
  std::string dtype;
  std::string layout;
  std::string device;
};

// The kernels that this machine can run. The GPU's are listed only for the device "cuda", and only
// if that back end is installed. Throws for a filter's value that has no meaning.
std::vector<Kernel> list_kernels(const KernelFilters& filters = {});

// What the CPU kernels run on: "avx512", "avx2", "neon" or "portable".
std::string_view instruction_set();

}  // namespace plait
