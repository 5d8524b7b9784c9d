// What it takes for g++ to fit a tile into AVX2's sixteen registers. None of it changes a value.

#if defined(PLAIT_KERNELS_CPU_REGISTERS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef PLAIT_KERNELS_CPU_REGISTERS_INL_H_
#undef PLAIT_KERNELS_CPU_REGISTERS_INL_H_
#else
#define PLAIT_KERNELS_CPU_REGISTERS_INL_H_
#endif

#include "kernels/cpu/convert-inl.h"

HWY_BEFORE_NAMESPACE();
namespace plait::kernels::HWY_NAMESPACE {

template <typename Vector>
HWY_INLINE Vector fused_multiply_add(Vector a, Vector b, Vector sum) {
#if PLAIT_TARGET_IS_X86
  // Left to choose among the instruction's three forms, g++ copies and spills the sums.
  asm("vfmadd231ps %2, %1, %0" : "+v"(sum.raw) : "v"(b.raw), "v"(a.raw));
  return sum;
#else
  return hn::MulAdd(a, b, sum);
#endif
}

// Hides where a value came from. Left to derive its own addresses, g++ runs out of registers.
template <typename T>
HWY_INLINE void conceal(T& value) {
  asm volatile("" : "+r"(value));
}

// g++ finds that a function which only prefetches has no effect, and drops the call.
HWY_INLINE void fetch(const void* address) {
  conceal(address);
  __builtin_prefetch(address);
}

// With no register to spare, loading a value again beats keeping it.
HWY_INLINE void forget_loads() { asm volatile("" ::: "memory"); }

// Constants that are read from memory where they are used, and so take no register for long.
template <uint32_t kFirst, uint32_t kStep>
[[gnu::used]] alignas(32) static uint32_t lanes_in_memory[] = {
    kFirst, kFirst + kStep, kFirst + 2 * kStep, kFirst + 3 * kStep,
    kFirst, kFirst + kStep, kFirst + 2 * kStep, kFirst + 3 * kStep};

template <uint32_t kValue>
HWY_INLINE Words constant() {
  if constexpr (HWY_TARGET == HWY_AVX2) return hn::Load(kWords, lanes_in_memory<kValue, 0>);
  return hn::Set(kWords, kValue);
}

// For a constant that several vectors share: loading it for each would saturate the load units.
HWY_INLINE Words in_register(Words words) {
#if PLAIT_TARGET_IS_X86
  asm("" : "+v"(words.raw));
#endif
  return words;
}

}  // namespace plait::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
