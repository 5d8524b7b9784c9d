// The main loop, written once for every weight format, instruction set and tile shape.
//
// An atom gives it:
//   Value                       Floats or Ints: what it multiplies, and its sums
//   kParts                      the 32-bit words of x that meet one line
//   hold(line, column, part)    loads what the next kHeldParts parts are decoded from
//   weights(held, part)         decodes one part
//   multiply_add(weights, x, sum)
//   kStepLines                  the lines that the loop takes at a time
//   kPrefetchLines              the lines from one prefetch to the next
//   kWidens                     whether a step starts with multiply() and ends in widen_and_add()
//   kHasAdjacentLines           false if it may read a plain array where that lies
//   kMayHaveGroups              whether segments may have scales
//   kMaxRows                    of a tile
//
// Each lane is one column, and adds its products in a fixed order. So a sum's bits do not depend on
// the tile that it falls in.

#if defined(PLAIT_KERNELS_CPU_TILE_LOOP_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef PLAIT_KERNELS_CPU_TILE_LOOP_INL_H_
#undef PLAIT_KERNELS_CPU_TILE_LOOP_INL_H_
#else
#define PLAIT_KERNELS_CPU_TILE_LOOP_INL_H_
#endif

#include "kernels/cpu/registers-inl.h"
#include "kernels/tile_kernel.h"

HWY_BEFORE_NAMESPACE();
namespace plait::kernels::HWY_NAMESPACE {

inline constexpr int kPanelVectors = kPanelColumns / kLanes;
inline constexpr bool kHasFewRegisters = HWY_TARGET == HWY_AVX2 || PLAIT_TARGET_IS_PORTABLE;

// Two multiply-add units with a latency of 4 need 8 independent sums, and memory is fastest with
// 4 streams, so a tile of few rows takes several panels, in the registers of the tallest tile.
template <typename Atom>
constexpr int tile_panels(int rows) {
  const int fitting = (kHasFewRegisters ? 2 * Atom::kMaxRows : 24) / (rows * kPanelVectors);
  // Eight parts a line need registers for their constants, and are bound by arithmetic anyway.
  const int most = kHasFewRegisters && Atom::kParts == 8 ? 2 : kMaxTilePanels;
  return fitting >= most ? most : fitting >= 2 ? 2 : 1;
}

HWY_INLINE Words load_words(const std::byte* line, int column) {
  return hn::LoadU(kWords, reinterpret_cast<const uint32_t*>(line) + column);
}

// With kKeeps it also stores each part that it decodes, as a line of its own.
template <typename Atom, int kRows, bool kKeeps = false>
class TileLoop {
 public:
  static constexpr bool alternates() { return kPanels == 1 && kStepLines > 1; }

  [[gnu::flatten]] static void run(const Tile& tile) {
    TileLoop loop(tile);
    const bool has_groups = Atom::kMayHaveGroups && tile.headers != nullptr;
    // Below the tile that decodes, totals have waited in the L2 cache since the last block of K.
    if constexpr (Atom::kPrefetchLines > 1) {
      each_total(tile, [&](int, int vector, float* total) HWY_ATTR {
        if (column_of(vector) == 0) fetch(total);
      });
    }
    if (has_groups && tile.starts_sums) {
      each_total(tile,
                 [&](int, int, float* total) HWY_ATTR { store_floats(hn::Zero(kFloats), total); });
    }
    const std::byte* header = tile.headers;
    const RowTerms* terms = tile.terms;
    for (int64_t left = tile.segments; left > 0; --left) {
      Sums sums;
      loop.sum_segment(left == 1 ? tile.last_lines : tile.segment_lines, terms, sums);
      if (!Atom::kMayHaveGroups || header == nullptr) {
        add_to_totals(tile, sums, tile.starts_sums && left == tile.segments);
      } else {
        add_group_to_totals(tile, sums, header, terms);
        loop.pass_header();
        header += tile.header_stride;
      }
      terms += tile.terms_stride;
    }
  }

 private:
  using Value = typename Atom::Value;
  static constexpr bool kIsInteger = std::is_same_v<Value, Ints>;
  static constexpr hn::DFromV<Value> kValues{};
  static constexpr int kPanels = tile_panels<Atom>(kRows);
  static constexpr int kVectors = kPanels * kPanelVectors;
  // The vectors of weights that are in registers at once.
  static constexpr int kHeld = kHasFewRegisters && kRows > 1 ? 2 : HWY_MIN(kVectors, 4);
  // A line of several panels is work enough for one turn of the loop.
  static constexpr int kStepLines =
      PLAIT_TARGET_IS_PORTABLE || (kPanels > 1 && !Atom::kWidens) ? 1 : Atom::kStepLines;
  static constexpr int64_t kLineOfX = 4 * Atom::kParts;
  using Sums = Value[kRows][kVectors];

  HWY_INLINE explicit TileLoop(const Tile& tile)
      : tile_(tile),
        next_x_(tile.x + kRows * tile.x_stride),
        line_stride_(Atom::kHasAdjacentLines ? kLineBytes : tile.line_stride),
        kept_(tile.kept),
        prefetch_(tile.prefetch),
        prefetch_step_(tile.prefetch_step),
        prefetch_apart_(tile.prefetch_apart) {
    PLAIT_UNROLL
    for (int row = 0; row < kRows; ++row) x_[row] = tile.x + row * tile.x_stride;
    PLAIT_UNROLL
    for (int panel = 0; panel < kPanels; ++panel) {
      lines_[panel] = tile.weights + existing(tile, panel) * tile.panel_stride;
    }
  }

  static HWY_INLINE int64_t existing(const Tile& tile, int panel) {
    return panel == 0 ? 0 : HWY_MIN(panel, tile.panels - 1);
  }
  static constexpr int panel_of(int vector) { return vector / kPanelVectors; }
  static constexpr int column_of(int vector) { return vector % kPanelVectors * kLanes; }

  template <typename Body>
  static HWY_INLINE void each(const Body& body) {
    PLAIT_UNROLL
    for (int row = 0; row < kRows; ++row) {
      PLAIT_UNROLL
      for (int vector = 0; vector < kVectors; ++vector) body(row, vector);
      forget_loads();
    }
  }
  template <typename Body>
  static HWY_INLINE void each_total(const Tile& tile, const Body& body, int first = 0,
                                    int count = kVectors) {
    float* totals = tile.sums;
    const int64_t stride = tile.sums_stride;
    const int64_t panel_stride = tile.sums_panel_stride;
    PLAIT_UNROLL
    for (int row = 0; row < kRows; ++row, totals += stride) {
      conceal(totals);
      PLAIT_UNROLL
      for (int vector = first; vector < first + count; ++vector) {
        body(row, vector, totals + panel_of(vector) * panel_stride + column_of(vector));
        // On Zen 3, stores that come in a bunch stall the multiply-adds for 2.5 cycles each.
        forget_loads();
      }
    }
  }

  // `word` counts from the start of the step.
  HWY_INLINE void multiply_word(const Words (&held)[kHeld], int first, int word, bool starts,
                                Sums& sums) const {
    Value weights[kHeld];
    PLAIT_UNROLL
    for (int i = 0; i < kHeld; ++i) {
      weights[i] = Atom::weights(held[i], word % Atom::kParts);
      if constexpr (kKeeps) {
        const int panel = panel_of(first + i);
        std::byte* line = kept_ + (panel == 0 ? 0 : panel * tile_.kept_stride) + word * kLineBytes;
        store_floats(hn::BitCast(kFloats, weights[i]),
                     reinterpret_cast<float*>(line) + column_of(first + i));
      }
    }
    PLAIT_UNROLL
    for (int row = 0; row < kRows; ++row) {
      hn::TFromV<Value> value;
      std::memcpy(&value, x_[row] + 4 * word, sizeof(value));
      const Value x = hn::Set(kValues, value);
      PLAIT_UNROLL
      for (int i = 0; i < kHeld; ++i) {
        Value& sum = sums[row][first + i];
        if constexpr (Atom::kWidens) {
          sum = starts ? Atom::multiply(weights[i], x) : Atom::multiply_add(weights[i], x, sum);
        } else {
          sum = Atom::multiply_add(weights[i], x, sum);
        }
      }
      if constexpr (kRows > 3) forget_loads();
    }
  }

  HWY_INLINE void multiply_line(int line, bool starts, Sums& sums) {
    if (line % Atom::kPrefetchLines == 0) {
      const int64_t half = line % 2 == 1 ? prefetch_apart_ : 0;
      PLAIT_UNROLL
      for (int panel = 0; panel < kPanels; ++panel) {
        __builtin_prefetch(prefetch_ + half + (panel == 0 ? 0 : panel * tile_.source_stride));
      }
      prefetch_ += prefetch_step_;
      conceal(prefetch_);
    }
    PLAIT_UNROLL
    for (int phase = 0; phase < Atom::kParts; phase += Atom::kHeldParts) {
      PLAIT_UNROLL
      for (int first = 0; first < kVectors; first += kHeld) {
        Words held[kHeld];
        PLAIT_UNROLL
        for (int i = 0; i < kHeld; ++i) {
          const std::byte* place = lines_[panel_of(first + i)] + line * line_stride_;
          held[i] = Atom::hold(place, column_of(first + i), phase);
        }
        PLAIT_UNROLL
        for (int part = phase; part < phase + Atom::kHeldParts; ++part) {
          multiply_word(held, first, line * Atom::kParts + part, starts && part == 0, sums);
        }
        forget_loads();
      }
    }
  }

  template <int kLines>
  HWY_INLINE void multiply_step(bool starts, Sums& sums) {
    // The next tile's rows lie after these, and come from the L2 cache.
    if constexpr (!kIsInteger && Atom::kPrefetchLines > 1 && kLines > 1) {
      PLAIT_UNROLL
      for (int at = 0; at < kRows * kLines * kLineOfX; at += kLineBytes) {
        __builtin_prefetch(next_x_ + at);
      }
      conceal(next_x_ += kRows * kLines * kLineOfX);
    }
    PLAIT_UNROLL
    for (int line = 0; line < kLines; ++line) multiply_line(line, starts && line == 0, sums);
    move_on(x_, kLines * kLineOfX);
    move_on(lines_, kLines * line_stride_);
    kept_ += kLines * Atom::kParts * kLineBytes;
  }

  template <int kCount>
  static HWY_INLINE void move_on(const std::byte* (&places)[kCount], int64_t bytes) {
    PLAIT_UNROLL
    for (const std::byte*& place : places) conceal(place += bytes);
  }

  // There must be a whole number of steps.
  template <int kLines>
  HWY_INLINE void multiply_lines(int64_t lines, Sums& sums) {
    for (const std::byte* end = x_[0] + lines * kLineOfX; x_[0] != end;) {
      multiply_step<kLines>(false, sums);
    }
  }

  HWY_INLINE void sum_segment(int64_t lines, const RowTerms* terms, Sums& sums) {
    if constexpr (Atom::kWidens) {
      sum_widening(lines, terms, sums);
    } else {
      each([&](int row, int vector) HWY_ATTR {
        if constexpr (kIsInteger) {
          sums[row][vector] = hn::Set(kInts, terms[row].start);
        } else {
          sums[row][vector] = hn::Zero(kValues);
        }
      });
      multiply_lines<kStepLines>(lines & -kStepLines, sums);
      if (HWY_UNLIKELY((lines & (kStepLines - 1)) != 0)) {
        multiply_lines<1>(lines & (kStepLines - 1), sums);
      }
    }
  }

  // The wide sums of a long segment wait in memory while a step has the registers.
  HWY_INLINE void sum_widening(int64_t lines, const RowTerms* terms, Sums& sums) {
    HWY_ALIGN int32_t wide[kRows][kVectors][kLanes];
    for (bool is_first = true;; is_first = false) {
      if (HWY_LIKELY(lines >= kStepLines)) {
        multiply_step<kStepLines>(true, sums);
      } else {
        each([&](int row, int vector) HWY_ATTR { sums[row][vector] = hn::Zero(kInts); });
        multiply_lines<1>(lines, sums);
      }
      if (HWY_LIKELY(is_first)) {
        each([&](int row, int vector) HWY_ATTR {
          sums[row][vector] =
              Atom::widen_and_add(sums[row][vector], hn::Set(kInts, terms[row].start));
        });
      } else {
        each([&](int row, int vector) HWY_ATTR {
          sums[row][vector] =
              Atom::widen_and_add(sums[row][vector], hn::Load(kInts, wide[row][vector]));
        });
      }
      lines -= kStepLines;
      if (HWY_LIKELY(lines <= 0)) return;
      each([&](int row, int vector)
               HWY_ATTR { hn::Store(sums[row][vector], kInts, wide[row][vector]); });
      asm volatile("" : : "r"(wide) : "memory");
    }
  }

  // All loads come first: one that follows a store to a row 4 KiB away would wait for that store.
  static HWY_INLINE void add_to_totals(const Tile& tile, Sums& sums, bool are_first) {
    if (!are_first) {
      each_total(tile, [&](int row, int vector, float* total) HWY_ATTR {
        sums[row][vector] = sums[row][vector] + hn::BitCast(kValues, load_floats(total));
      });
    }
    each_total(tile, [&](int row, int vector, float* total) HWY_ATTR {
      store_floats(hn::BitCast(kFloats, sums[row][vector]), total);
    });
  }

  HWY_INLINE void pass_header() {
    move_on(lines_, tile_.line_gap);
    __builtin_prefetch(prefetch_);
    prefetch_ += tile_.prefetch_gap;
  }

  static HWY_INLINE void add_group_to_totals(const Tile& tile, const Sums& sums,
                                             const std::byte* header, const RowTerms* terms) {
    const auto header_of = [&](int vector) {
      return header + existing(tile, panel_of(vector)) * tile.source_stride;
    };
    Floats values[kRows][kVectors];
    each([&](int row, int vector) HWY_ATTR {
      if constexpr (kIsInteger) {
        values[row][vector] = hn::ConvertTo(kFloats, sums[row][vector]);
      } else {
        values[row][vector] = sums[row][vector];
      }
    });
    if (HWY_UNLIKELY(tile.offsets_at != 0)) {
      each([&](int row, int vector) HWY_ATTR {
        const Words offsets = load_words(header_of(vector) + tile.offsets_at, column_of(vector));
        values[row][vector] = fused_multiply_add(
            hn::BitCast(kFloats, offsets), hn::Set(kFloats, terms[row].sum), values[row][vector]);
      });
    }
    PLAIT_UNROLL
    for (int first = 0; first < kVectors; first += kHeld) {
      Floats scales[kHeld];
      const auto load_scales = [&]<typename T>(T) HWY_ATTR {
        PLAIT_UNROLL
        for (int i = 0; i < kHeld; ++i) {
          scales[i] =
              load_floats(reinterpret_cast<const T*>(header_of(first + i)) + column_of(first + i));
        }
      };
      tile.short_scales ? load_scales(BFloat16{}) : load_scales(float{});
      Floats row_scale;
      const auto add = [&](int row, int vector, float* total) HWY_ATTR {
        Floats value = values[row][vector];
        if constexpr (kIsInteger) {
          if (vector == first) row_scale = hn::Set(kFloats, terms[row].scale);
          value = value * row_scale;
        }
        store_floats(hn::MulAdd(value, scales[vector - first], load_floats(total)), total);
      };
      each_total(tile, add, first, kHeld);
    }
  }

  const Tile& tile_;
  const std::byte* next_x_;
  const std::byte* x_[kRows];
  const std::byte* lines_[kPanels];
  int64_t line_stride_;
  std::byte* kept_;
  const std::byte* prefetch_;
  int64_t prefetch_step_;
  int64_t prefetch_apart_;
};

}  // namespace plait::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
