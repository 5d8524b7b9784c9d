#include "ops/parts.h"

#include <algorithm>

#include "core/arithmetic.h"
#include "core/fail.h"

namespace plait {
namespace {

using enum Operation;

class Divider {
 public:
  Divider(Operation operation, const Seat& seat, const Dims& x_shape,
          const CollectiveOptions& options, Extents& extents, Header& header)
      : operation_(operation),
        seat_(seat),
        options_(options),
        extents_(extents),
        header_(header),
        shape_(x_shape),
        rows_(x_shape.empty() ? 1 : x_shape[0]) {
    for (int axis = 1; axis < shape_.size(); ++axis) width_ *= shape_[axis];
    header.width = width_;
    header.count = rows_ * width_;
  }

  Dims scattered() {
    if (options_.counts.empty()) {
      for (int rank = 0; rank < seat_.size; ++rank) {
        add_block(split(rows_, seat_.size, rank).size());
      }
      return with_rows(split(rows_, seat_.size, seat_.rank).size());
    }
    take_counts();
    // Off the root, scatter's x is not read, so its length does not matter.
    if (operation_ == reduce_scatter || seat_.rank == seat_.root) {
      check_input("counts", options_.counts, "displacements", options_.displacements);
    }
    return with_rows(options_.counts[seat_.rank]);
  }

  Dims gathered() {
    if (options_.counts.empty()) {
      for (int rank = 0; rank < seat_.size; ++rank) add_block(rows_);
      return with_rows(rows_ * seat_.size);
    }
    take_counts();
    if (options_.counts[seat_.rank] != rows_) {
      fail("{}: x has {} rows but counts[{}] is {}", name(), rows_, seat_.rank,
           options_.counts[seat_.rank]);
    }
    if (operation_ == gather && seat_.rank != seat_.root) return {};
    return lay_out_output(options_.counts, "displacements", options_.displacements);
  }

  Dims exchanged(ExchangeWords exchange, std::vector<int64_t>& counts) {
    const int size = seat_.size;
    std::span<const int64_t> sent = options_.send_counts;
    std::span<const int64_t> matrix;
    counts.clear();
    for (int rank = 0; rank < size; ++rank) counts.push_back(split(rows_, size, rank).size());
    if (sent.empty() && options_.recv_counts.empty()) {
      for (int i = 0; i < size * size; ++i) add_block(counts[i % size]);
      return with_rows(counts[seat_.rank] * size);
    }
    header_.count = 0;
    if (sent.empty()) {
      sent = counts;
    } else if (std::ssize(sent) == size * size) {
      matrix = sent;
      check_counts(name(), "send_counts", matrix, size * size);
      sent = matrix.subspan(seat_.rank * size, size);
    }
    check_input("send_counts", sent, "send_displacements", options_.send_displacements);
    if (matrix.empty()) {
      header_.counts = 1;
      matrix = exchange(sent);
    }
    header_.counts = digest_of_counts(matrix);
    for (const int64_t count : matrix) add_block(count);
    for (int rank = 0; rank < size; ++rank) counts[rank] = matrix[rank * size + seat_.rank];
    if (!options_.recv_counts.empty()) {
      check_counts(name(), "recv_counts", options_.recv_counts, size);
      for (int rank = 0; rank < size; ++rank) {
        if (options_.recv_counts[rank] == counts[rank]) continue;
        fail("{}: recv_counts[{}] is {}, but rank {} sends {} rows", name(), rank,
             options_.recv_counts[rank], rank, counts[rank]);
      }
    }
    return lay_out_output(counts, "recv_displacements", options_.recv_displacements);
  }

 private:
  std::string_view name() const { return name_of(operation_); }

  int64_t elements_in(int64_t rows) const {
    int64_t elements = 0;
    if (__builtin_mul_overflow(rows, width_, &elements) || elements >> 48 != 0) {
      fail("{}: {} rows of {} values are too many", name(), rows, width_);
    }
    return elements;
  }

  void add_block(int64_t rows) { extents_.block_rows.push_back(elements_in(rows)); }

  Dims with_rows(int64_t rows) const {
    if (shape_.empty()) return {rows};
    Dims shape = shape_;
    shape[0] = rows;
    return shape;
  }

  void take_counts() {
    check_counts(name(), "counts", options_.counts, seat_.size);
    for (const int64_t count : options_.counts) add_block(count);
    header_.count = 0;
    header_.counts = digest_of_counts(options_.counts);
  }

  // Returns the rows that the array needs.
  int64_t place(std::span<const int64_t> counts, std::string_view argument,
                std::span<const int64_t> displacements, std::vector<int64_t>& starts) const {
    check_counts(name(), argument, displacements, seat_.size);
    int64_t end = 0;
    for (int rank = 0; rank < seat_.size; ++rank) {
      end = std::max(end, displacements[rank] + counts[rank]);
      starts.push_back(elements_in(displacements[rank]));
    }
    return end;
  }

  void check_input(std::string_view counts_name, std::span<const int64_t> counts,
                   std::string_view argument, std::span<const int64_t> displacements) {
    const int64_t total = check_counts(name(), counts_name, counts, seat_.size);
    if (displacements.empty()) {
      if (total != rows_) {
        fail("{}: {} add up to {} but x has {} rows", name(), counts_name, total, rows_);
      }
      return;
    }
    const int64_t end = place(counts, argument, displacements, extents_.input_starts);
    if (end > rows_) fail("{}: {} reach row {} but x has {} rows", name(), argument, end, rows_);
  }

  Dims lay_out_output(std::span<const int64_t> counts, std::string_view argument,
                      std::span<const int64_t> displacements) {
    if (displacements.empty()) return with_rows(check_counts(name(), "counts", counts, seat_.size));
    if (!options_.out || options_.out->shape.empty()) {
      fail("{}: {} need an out with rows", name(), argument);
    }
    const int64_t end = place(counts, argument, displacements, extents_.output_starts);
    return with_rows(std::max(end, options_.out->shape[0]));
  }

  Operation operation_;
  const Seat& seat_;
  const CollectiveOptions& options_;
  Extents& extents_;
  Header& header_;
  const Dims& shape_;
  int64_t rows_;  // a scalar counts as one
  int64_t width_ = 1;
};

void check_options_apply(Operation operation, const CollectiveOptions& options) {
  const auto refuse_if = [&](bool is_wrong, std::string_view what) {
    if (is_wrong) fail("{}: {}", name_of(operation), what);
  };
  const bool has_parts = operation == reduce_scatter || operation == scatter ||
                         operation == all_gather || operation == gather;
  const bool has_own_counts = !options.send_counts.empty() || !options.recv_counts.empty();
  const bool has_own_displacements =
      !options.send_displacements.empty() || !options.recv_displacements.empty();
  refuse_if(!options.counts.empty() && !has_parts, "it takes no counts");
  refuse_if(has_own_counts && operation != all_to_all, "it takes no send_counts or recv_counts");
  refuse_if((!options.displacements.empty() && options.counts.empty()) ||
                (has_own_displacements && !has_own_counts),
            "displacements need counts");
}

}  // namespace

int64_t check_counts(std::string_view operation, std::string_view argument,
                     std::span<const int64_t> counts, int64_t expected) {
  if (std::ssize(counts) != expected) {
    fail("{}: {} has {} values, not {}", operation, argument, counts.size(), expected);
  }
  // With fewer than 2^23 counts below 2^40 the sum cannot overflow, and a negative one sets high
  // bits.
  uint64_t total = 0;
  uint64_t bits = 0;
  for (const int64_t count : counts) {
    total += count;
    bits |= count;
  }
  if (bits >> 40 == 0) return static_cast<int64_t>(total);
  const size_t i =
      std::find_if(counts.begin(), counts.end(), [](int64_t count) { return count >> 40 != 0; }) -
      counts.begin();
  fail("{}: {}[{}] is {}: {}", operation, argument, i, counts[i] < 0 ? "negative" : "too large",
       counts[i]);
}

void divide_into_parts(Operation operation, const Seat& seat, const Dims& x_shape,
                       const CollectiveOptions& options, CallForm& form, ExchangeWords exchange) {
  Extents& extents = form.extents;
  Header& header = form.header;
  if (seat.root < 0 || seat.root >= seat.size) {
    fail("{}: root {} is not one of the group's {} ranks", name_of(operation), seat.root,
         seat.size);
  }
  check_options_apply(operation, options);
  extents.block_rows.clear();
  extents.input_starts.clear();
  extents.output_starts.clear();
  const bool is_root = seat.rank == seat.root;
  Divider divider(operation, seat, x_shape, options, extents, header);
  const auto divide = [&] {
    if (operation == all_gather || operation == gather) return divider.gathered();
    if (operation != reduce_scatter && operation != scatter && operation != all_to_all) {
      header.width = 0;  // the array is taken whole
      extents.block_rows.push_back(header.count);
      return x_shape;
    }
    if (x_shape.empty()) fail("{}: x is a scalar, and has no rows to divide", name_of(operation));
    if (operation != all_to_all) return divider.scattered();
    thread_local std::vector<int64_t> counts;
    return divider.exchanged(exchange, counts);
  };
  form.out_shape = divide();
  form.reads_x = is_root || (operation != broadcast && operation != scatter);
  form.has_output = is_root || (operation != reduce && operation != gather);
}

}  // namespace plait
