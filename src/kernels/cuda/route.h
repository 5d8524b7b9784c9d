#pragma once

#include "kernels/product.h"

// Which kernels multiply a product on a GPU. It is a pure function of types, sizes and addresses.
//
// The libraries get one type of operand, in aligned rows padded to whole units. An operand in any
// other form is first converted into a temporary. Sums that a library cannot finish as Plait
// defines it go to a temporary too, in float32 or int32, and Plait's epilogue reads them there.

namespace plait::cuda {

// As the functions of Launcher.
enum class Library : uint8_t { dense, scaled, grouped };

struct Route {
  Library library = Library::dense;
  DType operands = DType::float32;
  DType sums = DType::float32;  // what the library stores
  int64_t columns = 0;          // padded
  int64_t depth = 0;
  bool stages_x = false;
  bool expands_weights = false;
  bool w_is_transposed = false;
  bool is_direct = false;  // the library stores the results themselves
};

// The product's blocks are not empty. With `in_groups`, it is to be part of one launch for many
// matrices if there is a kernel for that.
Route choose_route(const kernels::Product& product, bool in_groups);

// The bytes of its temporaries, without the libraries' own workspace.
int64_t workspace_size(const kernels::Product& product, const Route& route);

// Whether the second block's rows come right after the first one's: in x; in the scales, the
// destination and the residual.
bool continues_x(const kernels::RowBlock& a, const kernels::RowBlock& b, DType x_dtype);
bool continues_result(const kernels::RowBlock& a, const kernels::RowBlock& b,
                      const kernels::Epilogue& epilogue);

}  // namespace plait::cuda
