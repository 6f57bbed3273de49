// Every operation, on whatever backend BACKEND names. Each rank of a job runs
// this program; conformance_test.cc starts them.
#include <bit>
#include <cstring>
#include <numeric>

#include "tests/support/ranks.h"

namespace muster::testing {
namespace {

using Values = std::vector<int32_t>;

// Empty, riding on the comparison, sent directly, and the backend's own way.
constexpr int64_t kCounts[] = {0, 1, 7, 333, 70'001};

// What `rank` contributes at positions `first` to `first + count`.
Values Pattern(int rank, int64_t count, int64_t first = 0) {
  Values values(count);
  std::iota(values.begin(), values.end(), 1'000'000 * (rank + 1) + first);
  return values;
}

Values Concatenated(int size, const std::function<Values(int)>& part) {
  Values all;
  for (int rank = 0; rank < size; ++rank) {
    all.append_range(part(rank));
  }
  return all;
}

Values Summed(int size, int64_t count, int64_t first = 0) {
  Values sum(count);
  for (int rank = 0; rank < size; ++rank) {
    std::ranges::transform(sum, Pattern(rank, count, first), sum.begin(),
                           std::plus());
  }
  return sum;
}

class Conformance : public OnRanks {
 protected:
  // Runs `call` with the output apart from the input, and at several overlaps.
  // Nothing but the output may change.
  void Check(const Values& input, const std::optional<Values>& expected,
             const std::function<Work(const Buffer&, const Buffer&)>& call) {
    const int64_t in = std::ssize(input);
    const int64_t out = expected ? std::ssize(*expected) : 0;
    const int64_t at = out + 1;
    for (const int64_t offset : {in, int64_t{0}, int64_t{1}, int64_t{-1},
                                 rank() * out, -rank() * in}) {
      const int64_t to = std::clamp<int64_t>(at + offset, 0, at + in);
      Values memory(at + in + out + 1, -7);
      std::ranges::copy(input, memory.begin() + at);
      const Buffer arena = Put(memory);
      ASSERT_OK(call(arena.Slice(at, in), arena.Slice(to, out)).Wait());
      if (expected) std::ranges::copy(*expected, memory.begin() + to);
      ASSERT_TRUE(Get(arena) == memory)
          << in << " elements, output at " << offset;
    }
  }

  std::optional<Values> At(int root, Values values) {
    return rank() == root ? std::optional(std::move(values)) : std::nullopt;
  }

  Communicator::Buffers Parts(const Buffer& whole) {
    const auto each = static_cast<int64_t>(whole.count()) / size();
    Communicator::Buffers parts;
    for (int i = 0; i < size(); ++i) {
      parts.push_back(whole.Slice(i * each, each));
    }
    return parts;
  }

  int last() { return size() - 1; }
  int next() { return (rank() + 1) % size(); }
  int previous() { return (rank() + last()) % size(); }
};

TEST_F(Conformance, AllReduceAndReduce) {
  for (const int64_t n : kCounts) {
    Check(Pattern(rank(), n), Summed(size(), n), [&](auto& in, auto& out) {
      return comm().AllReduce(in, out, ReduceOp::kSum);
    });
    Check(Pattern(rank(), n), At(last(), Summed(size(), n)),
          [&](auto& in, auto& out) {
            return comm().Reduce(in, out, ReduceOp::kSum, last());
          });
  }
}

TEST_F(Conformance, Broadcast) {
  for (const int64_t n : kCounts) {
    for (int root = 0; root < size(); ++root) {
      const Buffer data = Put(Pattern(rank(), n));
      ASSERT_OK(comm().Broadcast(data, root).Wait());
      ASSERT_TRUE(Get(data) == Pattern(root, n));
    }
  }
}

TEST_F(Conformance, AllGatherAndGather) {
  for (const int64_t n : kCounts) {
    const Values all =
        Concatenated(size(), [&](int r) { return Pattern(r, n); });
    Check(Pattern(rank(), n), all,
          [&](auto& in, auto& out) { return comm().AllGather(in, out); });
    Check(Pattern(rank(), n), At(last(), all),
          [&](auto& in, auto& out) { return comm().Gather(in, out, last()); });
  }
}

TEST_F(Conformance, Scatter) {
  for (const int64_t n : kCounts) {
    const Values input = Pattern(rank(), n * size());
    const Values own = Pattern(last(), n, rank() * n);
    Check(input, own,
          [&](auto& in, auto& out) { return comm().Scatter(in, out, last()); });
    Check(input, own, [&](auto& in, auto& out) {
      return comm().ScatterList(Parts(in), out, last());
    });
  }
}

TEST_F(Conformance, ReduceScatter) {
  for (const int64_t n : kCounts) {
    const Values input = Pattern(rank(), n * size());
    const Values own = Summed(size(), n, rank() * n);
    Check(input, own, [&](auto& in, auto& out) {
      return comm().ReduceScatter(in, out, ReduceOp::kSum);
    });
    Check(input, own, [&](auto& in, auto& out) {
      return comm().ReduceScatterList(Parts(in), out, ReduceOp::kSum);
    });
  }
}

TEST_F(Conformance, AllToAll) {
  for (const int64_t n : kCounts) {
    Check(
        Pattern(rank(), n * size()),
        Concatenated(size(), [&](int r) { return Pattern(r, n, rank() * n); }),
        [&](auto& in, auto& out) { return comm().AllToAll(in, out); });
  }
}

TEST_F(Conformance, AllToAllOfUnequalParts) {
  const auto part = [](int from, int to) {
    return Pattern(from, kCounts[(from + 3 * to) % 5], to);
  };
  Communicator::Buffers inputs;
  Communicator::Buffers outputs;
  for (int peer = 0; peer < size(); ++peer) {
    inputs.push_back(Put(part(rank(), peer)));
    outputs.push_back(Put(Values(part(peer, rank()).size())));
  }
  ASSERT_OK(comm().AllToAllList(inputs, outputs).Wait());
  for (int peer = 0; peer < size(); ++peer) {
    EXPECT_TRUE(Get(outputs[peer]) == part(peer, rank()));
  }
  EXPECT_OK(comm().Barrier().Wait());
}

TEST_F(Conformance, BatchPassesRoundARing) {
  for (const int64_t n : kCounts) {
    Check(Pattern(rank(), n), Pattern(previous(), n), [&](auto& in, auto& out) {
      return comm().Batch(
          {Transfer::Send(in, next()), Transfer::Recv(out, previous())});
    });
  }
}

TEST_F(Conformance, MessagesKeepTheirOrder) {
  if (size() == 1) return;
  std::vector<Buffer> buffers;
  std::vector<Work> works;
  for (const int64_t n : kCounts) {
    buffers.push_back(Put(Pattern(rank(), n)));
    if (rank() == 0) works.push_back(comm().ISend(buffers.back(), last()));
    if (rank() == last()) works.push_back(comm().IRecv(buffers.back(), 0));
  }
  for (const Work& work : works) {
    PollUntil([&] { return work.Poll(); });
    ASSERT_OK(work.Wait());
  }
  if (rank() != last()) return;
  for (size_t i = 0; i < buffers.size(); ++i) {
    EXPECT_TRUE(Get(buffers[i]) == Pattern(0, kCounts[i]));
  }
}

TEST_F(Conformance, OnACpuAReceiveHoldsUpNothingElse) {
  if (size() == 1 || comm().device() != kHost) return;
  Values received(3);
  const Work receive = comm().IRecv(received, previous());
  ASSERT_OK(comm().Barrier().Wait());
  const Values sent = Pattern(rank(), 3);
  ASSERT_OK(comm().Send(sent, next()));
  ASSERT_OK(receive.Wait());
  EXPECT_EQ(received, Pattern(previous(), 3));
}

// The bytes of a small whole number in each type.
std::string Encode(DataType type, int value) {
  const auto bytes = [](auto v) {
    return std::string(reinterpret_cast<char*>(&v), sizeof(v));
  };
  switch (type) {
    case DataType::kFloat16:
      return bytes(static_cast<_Float16>(value));
    case DataType::kBFloat16:
      return bytes(static_cast<float>(value)).substr(2);
    case DataType::kFloat32:
      return bytes(static_cast<float>(value));
    case DataType::kFloat64:
      return bytes(static_cast<double>(value));
    default:
      return bytes(int64_t{value}).substr(0, SizeOf(type));
  }
}

TEST_F(Conformance, EveryReductionOfEveryType) {
  // The mean is whole, and every partial result is exact in 8 bits.
  const auto value = [&](int rank) { return rank == last() ? size() + 1 : 1; };
  const std::pair<ReduceOp, int> results[] = {{ReduceOp::kSum, 2 * size()},
                                              {ReduceOp::kProduct, size() + 1},
                                              {ReduceOp::kMin, value(0)},
                                              {ReduceOp::kMax, size() + 1},
                                              {ReduceOp::kAverage, 2}};
  for (int t = 0; t <= static_cast<int>(DataType::kFloat64); ++t) {
    const auto type = static_cast<DataType>(t);
    const bool is_short = type == DataType::kInt16 || type == DataType::kUint16;
    if (is_short && comm().backend() == "nccl") continue;
    for (const auto& [op, result] : results) {
      if (op == ReduceOp::kAverage && SizeOf(type) == 1 &&
          comm().backend() == "nccl") {
        continue;
      }
      // Thirds are not exact, and some backends divide first.
      const bool inexact =
          op == ReduceOp::kAverage && !std::has_single_bit<unsigned>(size());
      if (inexact && type >= DataType::kFloat16 &&
          (type == DataType::kFloat16 || comm().backend() == "nccl")) {
        continue;
      }
      for (const int64_t n : {3, 20'001}) {
        std::string bytes;
        std::string expected;
        for (int64_t i = 0; i < n; ++i) bytes += Encode(type, value(rank()));
        for (int64_t i = 0; i < n; ++i) expected += Encode(type, result);
        const Buffer data = comm().Allocate(type, {n}).value();
        ASSERT_OK(comm().Copy(bytes, data));
        ASSERT_OK(comm().AllReduce(data, op).Wait());
        ASSERT_OK(comm().Copy(data, bytes));
        ASSERT_TRUE(bytes == expected)
            << NameOf(op) << " of " << n << " " << NameOf(type);
      }
    }
  }
}

TEST_F(Conformance, AnAverageOfLargeHalvesDoesNotOverflow) {
  std::string bytes = Encode(DataType::kFloat16, 49152);
  const Buffer data = comm().Allocate(DataType::kFloat16, {1}).value();
  ASSERT_OK(comm().Copy(bytes, data));
  ASSERT_OK(comm().AllReduce(data, ReduceOp::kAverage).Wait());
  ASSERT_OK(comm().Copy(data, bytes));
  _Float16 mean{};
  std::memcpy(&mean, bytes.data(), sizeof(mean));
  EXPECT_NEAR(static_cast<float>(mean), 49152, 64);
}

TEST_F(Conformance, AnAverageOfSmallIntegersIsExactOrRefused) {
  Communicator own = Create({});
  std::vector<int8_t> values(20'001, 100);
  const Buffer data = own.Allocate(DataType::kInt8, {20'001}).value();
  ASSERT_OK(own.Copy(values, data));
  const absl::Status status = own.AllReduce(data, ReduceOp::kAverage).Wait();
  if (own.backend() == "nccl") {
    EXPECT_THAT(status, Fails(StatusCode::kUnimplemented, "NCCL cannot"));
    return;
  }
  ASSERT_OK(status);
  ASSERT_OK(own.Copy(data, values));
  EXPECT_THAT(values, ::testing::Each(100));
}

TEST_F(Conformance, Strings) {
  const std::string odd("a\0b\xff", 4);
  for (const std::string& text :
       {std::string(), odd, std::string(300'000, 'x')}) {
    EXPECT_EQ(comm()
                  .BroadcastString(rank() == last() ? text : "other", last())
                  .value(),
              text);
  }
  EXPECT_EQ(
      comm().BroadcastString(rank() == 0 ? odd : "much longer", 0, 4).value(),
      odd);
  EXPECT_THAT(
      comm().BroadcastString(rank() == 0 ? odd : "", 0, 3),
      Fails(StatusCode::kInvalidArgument, "4 bytes, but the fixed size is 3"));

  const auto list = [&](int rank) {
    Communicator::Strings strings;
    for (int i = 0; i < rank; ++i) strings.emplace_back(i * 5000, '\0');
    return strings;
  };
  EXPECT_EQ(comm().BroadcastStrings(list(rank()), last()).value(),
            list(last()));
  const auto all = comm().AllGatherStrings(list(rank())).value();
  ASSERT_EQ(all.size(), size());
  for (int r = 0; r < size(); ++r) EXPECT_EQ(all[r], list(r));
  EXPECT_EQ(comm().ScatterStrings(list(rank() == 0 ? size() : 0), 0).value(),
            list(size())[rank()]);
}

TEST_F(Conformance, SplitOrdersByKeyAndLeavesOutNegativeColors) {
  const bool out = rank() == 1;
  std::optional<Communicator> part =
      comm().Split(out ? -1 : rank() % 2, -rank()).value();
  ASSERT_EQ(part.has_value(), !out);
  if (!part) return;
  Values expected;
  for (int r = last(); r >= 0; --r) {
    if (r != 1 && r % 2 == rank() % 2) expected.push_back(r);
  }
  const Buffer all = Put(Values(part->size()));
  ASSERT_OK(part->AllGather(Put({rank()}), all).Wait());
  EXPECT_EQ(Get(all), expected);
  EXPECT_OK(part->Close());
  EXPECT_THAT(part->Barrier().Wait(),
              Fails(StatusCode::kFailedPrecondition, "closed"));
}

TEST_F(Conformance, DroppedWorkStillCompletes) {
  const Buffer owned = Put(Pattern(rank(), 70'001));
  (void)comm().AllReduce(owned, ReduceOp::kSum);
  Buffer borrowed = Put(Pattern(rank(), 70'001));
  (void)comm().AllReduce(borrowed.OwnedBy(nullptr), ReduceOp::kSum);
  EXPECT_TRUE(Get(borrowed) == Summed(size(), 70'001));
  EXPECT_TRUE(Get(owned) == Summed(size(), 70'001));
}

// The results that Paddle documents for two ranks.
TEST_F(Conformance, PaddleTable) {
  if (size() != 2) return;
  const auto by_rank = [&](const Values& zero, const Values& one) {
    return rank() == 0 ? zero : one;
  };
  Buffer data = Put(by_rank({7, 8, 9}, {1, 2, 3}));
  ASSERT_OK(rank() == 0 ? comm().Send(data, 1) : comm().Recv(data, 0));
  EXPECT_THAT(Get(data), ElementsAre(7, 8, 9));

  data = Put(by_rank({7, 8, 9}, {1, 2, 3}));
  ASSERT_OK(
      (rank() == 0 ? comm().ISend(data, 1) : comm().IRecv(data, 0)).Wait());
  EXPECT_THAT(Get(data), ElementsAre(7, 8, 9));

  const Values matrix = by_rank({4, 5, 6, 4, 5, 6}, {1, 2, 3, 1, 2, 3});
  data = Put(matrix, {2, 3});
  ASSERT_OK(comm().AllReduce(data, ReduceOp::kSum).Wait());
  EXPECT_THAT(Get(data), ElementsAre(5, 7, 9, 5, 7, 9));

  data = Put(matrix, {2, 3});
  ASSERT_OK(comm().Reduce(data, ReduceOp::kSum, 0).Wait());
  EXPECT_EQ(Get(data), by_rank({5, 7, 9, 5, 7, 9}, matrix));

  Buffer d1 = Put(by_rank({0, 1}, {4, 5}));
  Buffer d2 = Put(by_rank({2, 3}, {6, 7}));
  ASSERT_OK(comm().ReduceScatterList({d1, d2}, d1, ReduceOp::kSum).Wait());
  EXPECT_EQ(Get(d1), by_rank({4, 6}, {8, 10}));

  ASSERT_OK(comm()
                .ReduceScatter(Put(by_rank({0, 1, 2, 3}, {1, 2, 3, 4})), d1,
                               ReduceOp::kSum)
                .Wait());
  EXPECT_EQ(Get(d1), by_rank({1, 3}, {5, 7}));

  d1 = Put(by_rank({7, 8, 9}, {1, 2, 3}));
  d2 = Put(by_rank({10, 11, 12}, {4, 5, 6}));
  Communicator::Buffers list;
  if (rank() == 1) list = {d1, d2};
  ASSERT_OK(comm().ScatterList(list, d1, 1).Wait());
  EXPECT_EQ(Get(d1), by_rank({1, 2, 3}, {4, 5, 6}));
  EXPECT_EQ(Get(d2), by_rank({10, 11, 12}, {4, 5, 6}));

  const std::string name = rank() == 0 ? "foo" : "bar";
  EXPECT_EQ(
      comm().ScatterStrings({name + ":[1,2,3]", name + ":[4,5,6]"}, 1).value(),
      rank() == 0 ? "bar:[1,2,3]" : "bar:[4,5,6]");
}

// Each of these ruins a communicator of its own.
class Mismatch : public Conformance {
 protected:
  // The last rank makes the `odd` call, and the others the `usual` one.
  void Check(const std::function<Work(Communicator&)>& usual,
             const std::function<Work(Communicator&)>& odd,
             const std::string& pattern) {
    if (size() == 1) return;
    for (const bool check : {false, true}) {
      Communicator own = Create({.check = check});
      ASSERT_OK(own.Barrier().Wait());
      absl::Status status = (rank() == last() ? odd : usual)(own).Wait();
      // NCCL may deliver garbage first, but cannot pass a barrier afterwards.
      if (own.backend() == "nccl" && !check && status.ok()) {
        status = own.Barrier().Wait();
      }
      EXPECT_THAT(status, Fails(StatusCode::kInvalidArgument,
                                "disagree at collective 2: " + pattern));
      EXPECT_EQ(own.Close(), status);
      ASSERT_OK(worker().world().Barrier());
    }
  }
};

TEST_F(Mismatch, Operation) {
  const Buffer data = Put({rank()});
  Check([&](auto& c) { return c.AllReduce(data, ReduceOp::kSum); },
        [&](auto& c) { return c.Broadcast(data, 0); },
        ".*called AllReduce.*called Broadcast");
  if (comm().device() == kHost) {
    EXPECT_THAT(Get(data), ElementsAre(rank()));
  }
}

TEST_F(Mismatch, Root) {
  const Buffer data = Put({rank()});
  Check([&](auto& c) { return c.Broadcast(data, 0); },
        [&](auto& c) { return c.Broadcast(data, 1); }, ".*root=0.*root=1");
}

TEST_F(Mismatch, Type) {
  const Buffer data = Put({rank()});
  const Buffer floats(data.data(), DataType::kFloat32, {1}, data.device());
  Check([&](auto& c) { return c.AllReduce(data, ReduceOp::kMax); },
        [&](auto& c) { return c.AllReduce(floats, ReduceOp::kMax); },
        ".*int32.*float32");
}

TEST_F(Mismatch, ScalarAgainstOneElement) {
  const Buffer one = Put({rank()});
  const Buffer scalar(one.data(), one.type(), {}, one.device());
  Check([&](auto& c) { return c.Broadcast(scalar, 0); },
        [&](auto& c) { return c.Broadcast(one, 0); },
        R"(.*int32\[\].*int32\[1\])");
}

TEST_F(Mismatch, BadArgumentsOnOneRankFailAll) {
  Communicator own = Create({});

  const Buffer output = Put(Values(size() + (rank() == 0 ? 1 : 0)));
  EXPECT_THAT(own.AllGather(Put({1}), output).Wait(),
              Fails(StatusCode::kInvalidArgument,
                    "rank 0 called AllGather.*the output is"));
}

TEST_F(Mismatch, SizesOfAnAllToAll) {
  if (size() == 1) return;
  Communicator own = Create({.check = true});
  Communicator::Buffers outputs = Parts(Put(Values(size())));
  if (rank() == 0) outputs.back() = Put({0, 0});
  EXPECT_THAT(own.AllToAllList(Parts(Put(Values(size()))), outputs).Wait(),
              Fails(StatusCode::kInvalidArgument,
                    "rank 0 called .* receiving .*2. elements"));
}

TEST_F(Mismatch, SendAgainstReceive) {
  if (size() == 1) return;
  Communicator own = Create({.check = true});
  absl::Status status;
  if (rank() == 0) status = own.Send(Put({1, 2}), 1);
  if (rank() == 1) status = own.Recv(Put({0, 0, 0}), 0);
  status.Update(own.Barrier().Wait());
  EXPECT_THAT(status,
              Fails(StatusCode::kInvalidArgument,
                    R"(rank 0 sends int32\[2\]; rank 1 receives int32\[3\])"));
}

}  // namespace
}  // namespace muster::testing
