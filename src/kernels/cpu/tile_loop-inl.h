// The main loop, written once for every weight format, instruction set and tile shape.
//
// An atom gives it:
//   Value                     Floats or Ints: what it multiplies, and its sums
//   kParts                    the 32-bit words of x that meet one line
//   kRunLines                 0, or the lines after which its sums must be widened, with widen()
//   kMaxRows                  of a tile
//   weights(line, column, part), activation(x), multiply_add(weights, x, sum)
//
// Each lane is one column, and adds its products in the order of K. So a sum's bits do not depend
// on the tile that it falls in.

#if defined(PLAIT_KERNELS_CPU_TILE_LOOP_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef PLAIT_KERNELS_CPU_TILE_LOOP_INL_H_
#undef PLAIT_KERNELS_CPU_TILE_LOOP_INL_H_
#else
#define PLAIT_KERNELS_CPU_TILE_LOOP_INL_H_
#endif

#include "kernels/cpu/convert-inl.h"
#include "kernels/tile_kernel.h"

HWY_BEFORE_NAMESPACE();
namespace plait::kernels::HWY_NAMESPACE {

inline constexpr int kPanelVectors = kPanelColumns / kLanes;

// Two multiply-add units with a latency of 4 need 8 independent sums, and memory is fastest with
// 4 streams, so a tile of few rows takes several panels. That may fill half of AVX2's 16
// registers, and three quarters of the others' 32.
constexpr int tile_panels(int rows) {
  const int sums = HWY_TARGET == HWY_AVX2 || PLAIT_TARGET_IS_PORTABLE ? 8 : 24;
  const int fitting = sums / (rows * kPanelVectors);
  return fitting >= kMaxTilePanels ? kMaxTilePanels : fitting >= 2 ? 2 : 1;
}

HWY_INLINE Words load_words(const std::byte* line, int column) {
  return hn::LoadU(kWords, reinterpret_cast<const uint32_t*>(line) + column);
}

template <typename Atom, int kRows>
class TileLoop {
 public:
  [[gnu::flatten]] static void run(const Tile& tile) {
    TileLoop loop(tile);
    if (tile.starts_sums) {
      each([&](int row, int vector)
               HWY_ATTR { store_floats(hn::Zero(kFloats), loop.total(row, vector)); });
    }
    const int64_t header_bytes = tile.format->header_bytes();
    const RowTerms* terms = tile.terms;
    for (int64_t left = tile.segments; left > 0; --left) {
      const std::byte* header = loop.line_;
      loop.line_ += header_bytes;
      Sums sums;
      loop.sum_segment(left == 1 ? tile.last_lines : tile.segment_lines, terms, sums);
      if (header_bytes == 0) {
        loop.add_to_totals(sums);
      } else {
        loop.add_group_to_totals(sums, *tile.format, header, terms);
      }
      terms += tile.terms_stride;
    }
  }

 private:
  using Value = typename Atom::Value;
  static constexpr bool kIsInteger = std::is_same_v<Value, Ints>;
  static constexpr hn::DFromV<Value> kValues{};
  static constexpr int kPanels = tile_panels(kRows);
  static constexpr int kVectors = kPanels * kPanelVectors;
  // The weights that are in registers at once.
  static constexpr int kHeld = HWY_TARGET == HWY_AVX2 ? 2 : kVectors < 4 ? kVectors : 4;
  using Sums = Value[kRows][kVectors];

  HWY_INLINE explicit TileLoop(const Tile& tile)
      : x_(tile.x),
        x_stride_(tile.x_stride),
        line_(tile.weights),
        line_stride_(tile.line_stride),
        prefetch_(tile.prefetch),
        prefetch_stride_(tile.prefetch_stride),
        prefetch_step_(tile.prefetch_step),
        totals_(tile.sums),
        totals_stride_(tile.sums_stride) {
    PLAIT_UNROLL
    for (int panel = 0; panel < kPanels; ++panel) {
      panel_offsets_[panel] = panel == 0 ? 0 : HWY_MIN(panel, tile.panels - 1) * tile.panel_stride;
    }
  }

  template <typename Body>
  static HWY_INLINE void each(const Body& body) {
    PLAIT_UNROLL
    for (int vector = 0; vector < kVectors; ++vector) {
      PLAIT_UNROLL
      for (int row = 0; row < kRows; ++row) body(row, vector);
    }
  }
  HWY_INLINE float* total(int row, int vector) const {
    return totals_ + row * totals_stride_ + vector * kLanes;
  }
  // Where a vector's panel has what the first panel has at `place`.
  HWY_INLINE const std::byte* in_panel(const std::byte* place, int vector) const {
    return place + panel_offsets_[vector / kPanelVectors];
  }
  static constexpr int column_of(int vector) { return vector % kPanelVectors * kLanes; }

  HWY_INLINE void multiply_part(int first, int part, Sums& sums) const {
    Value weights[kHeld];
    PLAIT_UNROLL
    for (int i = 0; i < kHeld; ++i) {
      weights[i] = Atom::weights(in_panel(line_, first + i), column_of(first + i), part);
    }
    PLAIT_UNROLL
    for (int row = 0; row < kRows; ++row) {
      const Value x = Atom::activation(x_ + row * x_stride_ + 4 * part);
      PLAIT_UNROLL
      for (int i = 0; i < kHeld; ++i) {
        sums[row][first + i] = Atom::multiply_add(weights[i], x, sums[row][first + i]);
      }
    }
    // With no register to spare, loading the line again beats keeping it.
    if constexpr (kRows > 4) asm volatile("" ::: "memory");
  }

  HWY_INLINE void multiply_lines(int64_t lines, Sums& sums) {
    for (const std::byte* end = x_ + lines * 4 * Atom::kParts; x_ != end; x_ += 4 * Atom::kParts) {
      PLAIT_UNROLL
      for (int panel = 0; panel < kPanels; ++panel) {
        __builtin_prefetch(prefetch_ + panel * prefetch_stride_);
      }
      PLAIT_UNROLL
      for (int first = 0; first < kVectors; first += kHeld) {
        PLAIT_UNROLL
        for (int part = 0; part < Atom::kParts; ++part) multiply_part(first, part, sums);
      }
      line_ += line_stride_;
      prefetch_ += prefetch_step_;
    }
  }

  HWY_INLINE void sum_segment(int64_t lines, const RowTerms* terms, Sums& sums) {
    each([&](int row, int vector) HWY_ATTR {
      if constexpr (kIsInteger && Atom::kRunLines == 0) {
        sums[row][vector] = hn::Set(kInts, terms[row].start);
      } else {
        sums[row][vector] = hn::Zero(kValues);
      }
    });
    if constexpr (Atom::kRunLines == 0) {
      multiply_lines(lines, sums);
    } else {
      multiply_lines(HWY_MIN(lines, Atom::kRunLines), sums);
      each([&](int row, int vector) HWY_ATTR {
        sums[row][vector] = Atom::widen(sums[row][vector]) + hn::Set(kInts, terms[row].start);
      });
      for (lines -= Atom::kRunLines; HWY_UNLIKELY(lines > 0); lines -= Atom::kRunLines) {
        Sums run;
        each([&](int row, int vector) HWY_ATTR { run[row][vector] = hn::Zero(kInts); });
        multiply_lines(HWY_MIN(lines, Atom::kRunLines), run);
        each([&](int row, int vector) HWY_ATTR {
          sums[row][vector] = sums[row][vector] + Atom::widen(run[row][vector]);
        });
      }
    }
  }

  HWY_INLINE void add_to_totals(const Sums& sums) const {
    each([&](int row, int vector) HWY_ATTR {
      const Value sum = hn::BitCast(kValues, load_floats(total(row, vector))) + sums[row][vector];
      store_floats(hn::BitCast(kFloats, sum), total(row, vector));
    });
  }

  HWY_INLINE void add_group_to_totals(const Sums& sums, const WeightFormat& format,
                                      const std::byte* header, const RowTerms* terms) {
    prefetch_ += prefetch_step_ * format.header_bytes() / kLineBytes;
    Floats values[kRows][kVectors];
    each([&](int row, int vector) HWY_ATTR {
      if constexpr (kIsInteger) {
        values[row][vector] = hn::ConvertTo(kFloats, sums[row][vector]);
      } else {
        values[row][vector] = sums[row][vector];
      }
    });
    if (HWY_UNLIKELY(format.has_offsets)) {
      each([&](int row, int vector) HWY_ATTR {
        const Words offsets =
            load_words(in_panel(header + format.scale_bytes(), vector), column_of(vector));
        values[row][vector] = hn::MulAdd(hn::BitCast(kFloats, offsets),
                                         hn::Set(kFloats, terms[row].sum), values[row][vector]);
      });
    }
    const bool short_scales = format.short_scales;
    Floats scales;
    each([&](int row, int vector) HWY_ATTR {
      if (row == 0) {
        const std::byte* place = in_panel(header, vector);
        scales = short_scales
                     ? load_floats(reinterpret_cast<const BFloat16*>(place) + column_of(vector))
                     : load_floats(reinterpret_cast<const float*>(place) + column_of(vector));
      }
      Floats factor = scales;
      if constexpr (kIsInteger) factor = scales * hn::Set(kFloats, terms[row].scale);
      store_floats(hn::MulAdd(values[row][vector], factor, load_floats(total(row, vector))),
                   total(row, vector));
    });
  }

  const std::byte* x_;
  int64_t x_stride_;
  const std::byte* line_;
  int64_t line_stride_;
  const std::byte* prefetch_;
  int64_t prefetch_stride_;
  int64_t prefetch_step_;
  float* totals_;
  int64_t totals_stride_;
  int64_t panel_offsets_[kPanels];
};

template <typename Atom>
int64_t spin(int64_t rounds) {
  constexpr int kChains = HWY_TARGET == HWY_AVX2 || PLAIT_TARGET_IS_PORTABLE ? 12 : 24;
  volatile int32_t opaque = 0;
  const auto unknown = [&]() HWY_ATTR {
    return hn::BitCast(hn::DFromV<typename Atom::Value>(), hn::Set(kInts, int32_t{opaque}));
  };
  const auto x = unknown();
  typename Atom::Value sums[kChains];
  PLAIT_UNROLL
  for (auto& sum : sums) sum = unknown();
  for (int64_t round = 0; round < rounds; ++round) {
    PLAIT_UNROLL
    for (auto& sum : sums) sum = Atom::multiply_add(sum, x, sum);
  }
  PLAIT_UNROLL
  for (const auto& sum : sums) opaque = hn::GetLane(hn::BitCast(kInts, sum));
  return rounds * kChains * kLanes * (1 << log2_line_depth(Atom::kKind)) / Atom::kParts;
}

// Fills in a catalog entry's tiles, from kRows rows down to one.
template <typename Atom, int kRows = PLAIT_TARGET_IS_PORTABLE ? 2 : Atom::kMaxRows>
constexpr TileKernel with_tiles(TileKernel kernel) {
  if constexpr (kRows > 1) kernel = with_tiles<Atom, kRows - 1>(kernel);
  kernel.spin = spin<Atom>;
  kernel.max_rows = kRows;
  kernel.panels[kRows] = tile_panels(kRows);
  kernel.multiply[kRows] = TileLoop<Atom, kRows>::run;
  return kernel;
}

}  // namespace plait::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
