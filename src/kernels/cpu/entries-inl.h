// Makes the catalog's entries from an atom.

#if defined(PLAIT_KERNELS_CPU_ENTRIES_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef PLAIT_KERNELS_CPU_ENTRIES_INL_H_
#undef PLAIT_KERNELS_CPU_ENTRIES_INL_H_
#else
#define PLAIT_KERNELS_CPU_ENTRIES_INL_H_
#endif

#include "kernels/cpu/tile_loop-inl.h"

HWY_BEFORE_NAMESPACE();
namespace plait::kernels::HWY_NAMESPACE {

template <typename Atom>
int64_t spin(int64_t rounds) {
  constexpr int kChains = kHasFewRegisters ? 12 : 24;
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

// Tiles of kLeast to kMost rows.
template <typename Atom, int kLeast, int kMost>
constexpr TileSet tiles_of() {
  TileSet tiles;
  if constexpr (kMost > kLeast) tiles = tiles_of<Atom, kLeast, kMost - 1>();
  tiles.max_rows = kMost;
  tiles.panels[kMost] = tile_panels<Atom>(kMost);
  tiles.alternates[kMost] = TileLoop<Atom, kMost>::alternates();
  tiles.multiply[kMost] = TileLoop<Atom, kMost>::run;
  return tiles;
}

template <typename Atom>
constexpr TileKernel direct_entry() {
  return {.kind = Atom::kKind,
          .method = Method::direct,
          .atom = Atom::kName,
          .row_form = Atom::kRowForm,
          .x_factor = Atom::kXFactor,
          .weight_bias = Atom::kWeightBias,
          .parts = Atom::kParts,
          .tiles = tiles_of < Atom,
          1,
          PLAIT_TARGET_IS_PORTABLE ? 2 : Atom::kMaxRows > (),
          .spin = spin<Atom>};
}

// The same arithmetic, on lines that need no decoding and that many tiles share.
template <typename Atom>
struct Decoded : Atom {
  using Value = typename Atom::Value;
  static constexpr int kParts = 1;
  static constexpr int kHeldParts = 1;
  static constexpr int kStepLines = 8;
  static constexpr int kPrefetchLines = kDecodedPrefetchLines;
  static constexpr int kMaxRows = kMaxTileRows;
  static constexpr bool kHasAdjacentLines = true;
  static constexpr bool kMayHaveGroups = true;

  static HWY_INLINE Words hold(const std::byte* line, int column, int /*part*/) {
    return load_words(line, column);
  }
  static HWY_INLINE Value weights(Words words, int /*part*/) {
    return hn::BitCast(hn::DFromV<Value>(), words);
  }
};

// `Plain` has the arithmetic for the lines that the first tile keeps.
template <typename Atom, typename Plain = Atom>
constexpr TileKernel staged_entry() {
  TileKernel kernel = direct_entry<Atom>();
  kernel.method = Method::staged;
  kernel.multiply_and_keep = TileLoop<Atom, kKeepingRows, (Atom::kParts > 1)>::run;
  kernel.decoded_tiles = tiles_of<Decoded<Plain>, kKeepingRows, kMaxTileRows>();
  return kernel;
}

}  // namespace plait::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
