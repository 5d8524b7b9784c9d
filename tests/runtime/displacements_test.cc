#include <gmock/gmock.h>

#include "plait/error.h"
#include "ranks.h"

namespace plait {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;
using Numbers = std::vector<int64_t>;

TensorView view_of(std::vector<int>& values) { return {values.data(), {std::ssize(values)}}; }

class Displacements : public ::testing::TestWithParam<std::string> {};

TEST_P(Displacements, PlaceGatheredPartsAndLeaveTheGaps) {
  testing::on_hosts(GetParam(), [](const Group& group) {
    const Numbers counts{2, 0, 1};
    std::vector<int> x(counts[group.rank()], 10 + group.rank());
    std::vector<int> out(6, -1);
    group.all_gather(view_of(x),
                     {.out = view_of(out), .counts = counts, .displacements = Numbers{3, 5, 1}});
    EXPECT_THAT(out, ElementsAre(-1, 12, -1, 10, 10, -1));
  });
}

TEST_P(Displacements, PickPartsThatMayOverlapToScatter) {
  testing::on_hosts(GetParam(), [](const Group& group) {
    const Numbers counts{2, 2, 2};
    const Numbers starts{2, 1, 0};
    std::vector<int> x{0, 1, 2, 3};
    for (int& value : x) value += 10 * group.rank();
    std::vector<int> out(2);
    const CollectiveOptions options{.out = view_of(out), .counts = counts, .displacements = starts};
    const int first = 2 - group.rank();
    group.scatter(view_of(x), 1, options);
    EXPECT_THAT(out, ElementsAre(10 + first, 11 + first));
    group.reduce_scatter(view_of(x), options);
    EXPECT_THAT(out, ElementsAre(30 + 3 * first, 33 + 3 * first));
  });
}

TEST_P(Displacements, ApplyToBothSidesOfAllToAll) {
  testing::on_hosts(GetParam(), [](const Group& group) {
    const Numbers ones{1, 1, 1};
    std::vector<int> x{2, 1, 0};
    for (int& value : x) value += 10 * group.rank();
    std::vector<int> out(5, -1);
    group.all_to_all(view_of(x), {.out = view_of(out),
                                  .send_counts = ones,
                                  .recv_counts = ones,
                                  .send_displacements = Numbers{2, 1, 0},
                                  .recv_displacements = Numbers{4, 0, 2}});
    const int own = group.rank();
    EXPECT_THAT(out, ElementsAre(10 + own, -1, 20 + own, -1, own));
  });
}

TEST_P(Displacements, ThatOverlapInTheOutputAreRefused) {
  testing::on_hosts(GetParam(), [](const Group& group) {
    std::vector<int> x(2);
    std::vector<int> out(6, -1);
    const Numbers starts{0, group.rank() == 2 ? 1 : 2, 4};
    const auto call = [&] {
      group.all_gather(view_of(x),
                       {.out = view_of(out), .counts = Numbers{2, 2, 2}, .displacements = starts});
    };
    EXPECT_THAT(call, ThrowsMessage<Error>(HasSubstr("ranks 0 and 1 overlap")));
  });
}

INSTANTIATE_TEST_SUITE_P(Hosts, Displacements, ::testing::Values("aaa", "aba"));

}  // namespace
}  // namespace plait
