#include "plait/dtype.h"

#include <gtest/gtest.h>

#include <cmath>

#include "plait/error.h"
#include "plait/tensor.h"

namespace plait {
namespace {

template <typename T>
class NarrowFloats : public ::testing::Test {};
using Types = ::testing::Types<BFloat16, Float16, Float8E4M3, Float8E5M2>;
TYPED_TEST_SUITE(NarrowFloats, Types);

TYPED_TEST(NarrowFloats, RoundToNearestWithTiesToEven) {
  TypeParam low{};
  for (TypeParam high{}; ++high.bits, std::isfinite(static_cast<float>(high)); low = high) {
    const float middle =
        static_cast<float>(low) + (static_cast<float>(high) - static_cast<float>(low)) / 2;
    ASSERT_EQ(TypeParam(static_cast<float>(high)).bits, high.bits);
    ASSERT_EQ(TypeParam(std::nextafter(middle, 0.0F)).bits, low.bits);
    ASSERT_EQ(TypeParam(std::nextafter(middle, INFINITY)).bits, high.bits);
    ASSERT_EQ(TypeParam(middle).bits, low.bits % 2 == 0 ? low.bits : high.bits);
    ASSERT_EQ(static_cast<float>(TypeParam(-static_cast<float>(high))), -static_cast<float>(high));
  }
  EXPECT_GT(low.bits, 100);
  EXPECT_TRUE(std::isnan(static_cast<float>(TypeParam(NAN))));
  EXPECT_FALSE(std::isfinite(static_cast<float>(TypeParam(INFINITY))));
}

TEST(DType, NamesParseBack) {
  for (int i = 0; i < kDTypeCount; ++i) {
    EXPECT_EQ(parse_dtype(name_of(static_cast<DType>(i))), static_cast<DType>(i));
  }
  EXPECT_THROW(parse_dtype("float24"), Error);
}

TEST(TensorView, RefusesSizesThatCannotBe) {
  EXPECT_THROW(TensorView(nullptr, DType::float32, {2, -1}), Error);
  EXPECT_THROW(TensorView(nullptr, DType::float32, {int64_t{1} << 31, int64_t{1} << 31}), Error);
}

}  // namespace
}  // namespace plait
