// Times small products from C++ beside OpenBLAS, where Python's own overhead would hide them.

#include <cblas.h>
#include <fmt/core.h>

#include "plait/matmul.h"
#include "plait/threads.h"
#include "tools/workload.h"

int main() {
  using namespace plait;
  set_num_threads(1);
  openblas_set_num_threads(1);
  fmt::print("{}\n\n| size | b | Plait, ns | OpenBLAS | ratio |\n| --- | --- | --- | --- | --- |\n",
             openblas_get_config());
  for (const int size : {8, 12, 16, 24, 32, 48, 64}) {
    const Tensor a = random_array({size, size}, DType::float32, 1);
    const Tensor square = random_array({size, size}, DType::float32, 2);
    const TensorView turned(square.data, DType::float32, square.shape, {1, size});
    const Tensor out = empty({size, size}, DType::float32);
    const MatmulOptions options{.out = out};
    for (const bool is_turned : {false, true}) {
      const auto run = [&](int contender) {
        if (contender == 0) {
          matmul(a, is_turned ? turned : square, options);
        } else {
          cblas_sgemm(CblasRowMajor, CblasNoTrans, is_turned ? CblasTrans : CblasNoTrans, size,
                      size, size, 1, a.as<float>(), size, square.as<float>(), size, 0,
                      out.as<float>(), size);
        }
      };
      for (const int contender : {0, 1}) {
        std::fill_n(out.as<float>(), out.size(), 0);
        run(contender);
        if (!is_product(out, a, is_turned ? square : turned)) {
          fmt::print("{} is wrong at size {}\n", contender == 0 ? "Plait" : "OpenBLAS", size);
          return 1;
        }
      }
      const std::vector<Timing> timings = time_in_turn(2, 0.05, run);
      fmt::print("| {} | {} | {:.0f} | {:.0f} | {:.2f} |\n", size,
                 is_turned ? "column-major" : "row-major", timings[0].median * 1e9,
                 timings[1].median * 1e9, timings[1].median / timings[0].median);
    }
  }
}
