#include <ggml-alloc.h>
#include <ggml-backend.h>
#include <ggml-cpu.h>
#include <ggml.h>

#include <cstring>
#include <memory>
#include <vector>

#include "peer.h"

namespace {

// The buffer that repacks q4_0 for ggml's fastest kernels, as llama.cpp uses it.
ggml_backend_buffer_type_t buffer_type_for(ggml_type type) {
  ggml_backend_reg_t registry = ggml_backend_cpu_reg();
  const auto list_extra = reinterpret_cast<ggml_backend_dev_get_extra_bufts_t>(
      ggml_backend_reg_get_proc_address(registry, "ggml_backend_dev_get_extra_bufts"));
  for (auto* extra = list_extra(ggml_backend_reg_dev_get(registry, 0)); *extra != nullptr;
       ++extra) {
    if (type == GGML_TYPE_Q4_0 && std::strcmp(ggml_backend_buft_name(*extra), "CPU_REPACK") == 0) {
      return *extra;
    }
  }
  return ggml_backend_cpu_buffer_type();
}

struct Problem {
  ggml_type type;
  std::shared_ptr<std::vector<char>> weights;
  int64_t m, n, k;
  int threads;
};

class Ggml : public Peer {
 public:
  explicit Ggml(const Problem& problem)
      : problem_(problem), context_(ggml_init({ggml_graph_overhead() + (1 << 16), nullptr, true})) {
    ggml_tensor* w = ggml_new_tensor_2d(context_, problem.type, problem.k, problem.n);
    buffer_ = ggml_backend_alloc_ctx_tensors_from_buft(context_, buffer_type_for(problem.type));
    ggml_backend_tensor_set(w, problem.weights->data(), 0, problem.weights->size());
    x_ = ggml_new_tensor_2d(context_, GGML_TYPE_F32, problem.k, problem.m);
    out_ = ggml_mul_mat(context_, w, x_);
    graph_ = ggml_new_graph(context_);
    ggml_build_forward_expand(graph_, out_);
    plan_ = ggml_graph_plan(graph_, problem.threads, nullptr);
  }
  ~Ggml() override {
    ggml_backend_buffer_free(buffer_);
    ggml_free(context_);
  }

  Peer* copy() const override { return new Ggml(problem_); }
  void run(const void* x, void* out) override {
    static std::vector<uint8_t> work;
    if (work.size() < plan_.work_size) work.resize(plan_.work_size);
    plan_.work_data = work.data();
    x_->data = const_cast<void*>(x);
    out_->data = out;
    ggml_graph_compute(graph_, &plan_);
  }

 private:
  Problem problem_;
  ggml_context* context_;
  ggml_backend_buffer_t buffer_;
  ggml_tensor* x_;
  ggml_tensor* out_;
  ggml_cgraph* graph_;
  ggml_cplan plan_;
};

}  // namespace

Peer* ggml_peer(const char* name, float* w, int64_t m, int64_t n, int64_t k, int threads) {
  ggml_cpu_init();
  ggml_log_set([](ggml_log_level, const char*, void*) {}, nullptr);
  for (const ggml_type type :
       {GGML_TYPE_F32, GGML_TYPE_BF16, GGML_TYPE_F16, GGML_TYPE_Q8_0, GGML_TYPE_Q4_0}) {
    if (std::strcmp(ggml_type_name(type), name) != 0 || k % 32 != 0 || n % 8 != 0) continue;
    const auto weights = std::make_shared<std::vector<char>>(n * ggml_row_size(type, k));
    ggml_quantize_chunk(type, w, weights->data(), 0, n, k, nullptr);
    if (type != GGML_TYPE_F32) ggml_get_type_traits(type)->to_float(weights->data(), w, n * k);
    return new Ggml({type, weights, m, n, k, threads});
  }
  return nullptr;
}
