// Runs the table of examples in docs/collectives.md, as one of two ranks.
// reference_table.inc is made from that table, with one EXAMPLE for each row.
#include "tests/support/ranks.h"

namespace muster::testing {
namespace {

using Values = std::vector<int32_t>;
using Strings = Communicator::Strings;

class Reference : public OnRanks {
 protected:
  // What the call returned, or if that is only a status, what `y` holds.
  static auto Result(const Work& work, const Buffer& y) {
    return Result(work.Wait(), y);
  }
  static Values Result(const absl::Status& status, const Buffer& y) {
    EXPECT_OK(status);
    return Get(y);
  }
  static int Result(absl::StatusOr<std::optional<Communicator>> part,
                    const Buffer&) {
    const std::optional<Communicator> made = std::move(part).value();
    return made ? made->rank() : -1;
  }
  template <typename T>
  static T Result(absl::StatusOr<T> result, const Buffer&) {
    return std::move(result).value();
  }
};

// Each result is in parentheses, as it may have commas.
#define BARE(...) __VA_ARGS__
#define EXAMPLE(call, y_size, on_rank_0, on_rank_1)                       \
  {                                                                       \
    SCOPED_TRACE(#call);                                                  \
    const Buffer x = Put(rank == 0 ? Values{1, 2} : Values{30, 40});      \
    const Buffer y = (y_size) == 0 ? x : Put(Values(y_size));             \
    const auto result = Result(call, y);                                  \
    const decltype(result) expected[] = {BARE on_rank_0, BARE on_rank_1}; \
    EXPECT_EQ(result, expected[rank]);                                    \
    ++examples;                                                           \
  }

TEST_F(Reference, Examples) {
  using enum ReduceOp;
  Communicator& comm = OnRanks::comm();
  const int rank = comm.rank();
  const int peer = 1 - rank;
  const std::string name = rank == 0 ? "zero" : "one";
  int examples = 0;
#include "tests/reference_table.inc"
  EXPECT_GE(examples, 20);
}

}  // namespace
}  // namespace muster::testing
