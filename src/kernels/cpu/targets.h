#pragma once

// The instruction sets that every Highway source is compiled for: AVX2, AVX-512, NEON and the
// portable one, whose vectors may have a single lane. Include it before any header of Highway's:
//
//   #include "kernels/cpu/targets.h"
//   #undef HWY_TARGET_INCLUDE
//   #define HWY_TARGET_INCLUDE "kernels/cpu/this_file.cc"
//   #include <hwy/foreach_target.h>
//   #include "kernels/cpu/convert-inl.h"

#define HWY_DISABLED_TARGETS (~(HWY_AVX2 | HWY_AVX3 | HWY_NEON | HWY_EMU128 | HWY_SCALAR))

// These follow the target that is being compiled.
#define PLAIT_TARGET_IS_PORTABLE (HWY_TARGET == HWY_SCALAR || HWY_TARGET == HWY_EMU128)
#define PLAIT_TARGET_IS_X86 (HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3)

// Before a function in kernels/formulas.
#define PLAIT_FORMULA HWY_INLINE

// Before a loop of constant length over vectors that must stay in registers.
#define PLAIT_UNROLL _Pragma("GCC unroll 16")
