// Stores, rounds, groups and jobs, through the client and a real daemon.
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <future>
#include <list>
#include <set>

#include "absl/strings/str_cat.h"
#include "tests/support/cluster.h"

namespace muster::testing {
namespace {

using absl::StrCat;
constexpr size_t kLimit = 64 << 20;
constexpr absl::Duration kMoment = absl::Milliseconds(50);

TEST(Store, ReadsAndWrites) {
  OnEachWorker(1, [](Worker& worker) {
    const Store store = worker.store().WithPrefix("p/");
    const std::string odd("\0\xff", 2);
    ASSERT_OK(
        store.MultiSet({{"a", ""}, {"b/1", odd}, {"b/2", "x"}, {odd, "y"}}));
    EXPECT_THAT(store.MultiGet({"b/1", "a", odd}).value(),
                ElementsAre(odd, "", "y"));
    EXPECT_EQ(store.TryGet("a").value(), "");
    EXPECT_EQ(store.TryGet("z").value(), std::nullopt);
    EXPECT_EQ(worker.store().Get("p/b/2").value(), "x");
    EXPECT_FALSE(worker.job_store().Check({"p/a"}).value());
    EXPECT_TRUE(store.Check({"a", "b/1"}).value());
    EXPECT_EQ(store.Append("b/2", "yz").value(), 3);
    EXPECT_EQ(store.Add("n", -5).value(), -5);
    EXPECT_THAT(store.Add("n", INT64_MIN),
                Fails(StatusCode::kInvalidArgument, "overflow"));
    EXPECT_THAT(store.Add("b/2", 1),
                Fails(StatusCode::kInvalidArgument, "not a 64-bit"));
    EXPECT_FALSE(store.CompareAndSet("c", "", "1").value().success);
    EXPECT_TRUE(store.CompareAndSet("c", std::nullopt, "1").value().success);
    EXPECT_EQ(store.CompareAndSet("c", "0", "1").value().current, "1");
    EXPECT_THAT(store.List("b/").value(), ElementsAre("b/1", "b/2"));
    EXPECT_THAT(store.List("", {.after = "a", .limit = 1}).value(),
                ElementsAre("b/1"));
    EXPECT_EQ(store.DeletePrefix("b/").value(), 2);
    EXPECT_TRUE(store.Delete("a").value());
    EXPECT_FALSE(store.Delete("a").value());
    EXPECT_EQ(store.Count().value(), 3);
  });
}

TEST(Store, WhateverIsAcceptedCanBeReadBack) {
  const Daemon daemon({"--max-store=100MiB"});
  const Worker worker = Worker::Join(daemon.Options(1)).value();
  const Store store = worker.store();
  std::string value(kLimit, 'v');
  // The small read must not overtake the large write.
  store.SetAsync("k", value);
  EXPECT_TRUE(store.TryGet("k").value() == value);
  EXPECT_THAT(store.Append("k", "v"),
              Fails(StatusCode::kResourceExhausted, "67108865.*64 MiB"));
  EXPECT_THAT(store.Set("l", value),
              Fails(StatusCode::kResourceExhausted, "100 MiB"));
  EXPECT_THAT(store.Set("k", value += 'v'),
              Fails(StatusCode::kResourceExhausted, "64 MiB"));
  EXPECT_THAT(store.Set(std::string(8193, 'k'), ""),
              Fails(StatusCode::kResourceExhausted, "8 KiB"));
  EXPECT_THAT(store.List().value(), ElementsAre("k"));
}

TEST(Store, AWaitThatEndsLeavesTheClientSound) {
  OnEachWorker(1, [](Worker& worker) {
    const Store store = worker.store();
    EXPECT_THAT(store.Wait({"a", "b"}, kMoment),
                Fails(StatusCode::kDeadlineExceeded, R"(missing: "a", "b")"));
    const auto pop = store.PopAsync("q");
    pop.Cancel();
    EXPECT_THAT(pop.Get(), Fails(StatusCode::kCancelled, "cancelled"));
    ASSERT_OK(store.MultiSet({{"a", "1"}, {"b", "2"}, {"c", "3"}}));
    ASSERT_OK(store.Push("q", "item"));
    EXPECT_EQ(store.Get("c").value(), "3");
    EXPECT_EQ(store.QueueSize("q").value(), 1);
  });
}

TEST(Store, ThreadsShareTheLinkAndNoneBlocksAnother) {
  OnEachWorker(1, [](Worker& worker) {
    const Store store = worker.store();
    std::vector<std::string> popped(400);
    InParallel(8, [&](int thread) {
      for (int i = thread / 2 * 100; i < thread / 2 * 100 + 100; ++i) {
        if (thread % 2 == 0) popped[i] = store.Pop("q").value();
        if (thread % 2 == 1) EXPECT_OK(store.Push("q", StrCat(i)));
      }
    });
    EXPECT_EQ(std::set(popped.begin(), popped.end()).size(), 400);
  });
}

TEST(Store, ABatchKeepsItsOrderAndCallbacksMayBlock) {
  OnEachWorker(1, [](Worker& worker) {
    const Store store = worker.store();
    std::promise<std::string> seen;
    store.GetAsync("go").OnReady(
        [&](const auto&) { seen.set_value(store.Get("n").value()); });
    worker.Batch([&] {
      EXPECT_EQ(store.Add("n", 1).value(), 1);
      // More than may be in flight at once.
      for (int i = 1; i < 70'000; ++i) store.AddAsync("n", 1);
      store.SetAsync("go", "");
    });
    EXPECT_EQ(seen.get_future().get(), "70000");
  });
}

TEST(Store, AWatchSeesEveryChangeAndAnEphemeralKeyGo) {
  const Daemon daemon;
  std::vector<Worker> workers = JoinAll(daemon.Options(2));
  const Watcher watcher =
      workers[0].job_store().WithPrefix("w/").Watch("k").value();
  const Store other = workers[1].job_store();
  ASSERT_OK(other.Set("w/k", "1"));
  ASSERT_OK(other.Set("w/other", "1"));
  ASSERT_OK(other.Set("w/k", "2", Lifetime::kEphemeral));
  EXPECT_THAT(watcher.Next().value(),
              ElementsAre(Change{"k", "1"}, Change{"k", "2"}));
  EXPECT_THAT(watcher.Next(kMoment),
              Fails(StatusCode::kDeadlineExceeded, "Next"));
  const auto next = watcher.NextAsync();
  // Leaving flushes a write whose future was dropped.
  other.SetAsync("last", std::string(5 << 20, 'x'));
  ASSERT_OK(workers[1].Leave());
  EXPECT_THAT(next.Get().value(), ElementsAre(Change{"k", std::nullopt}));
  EXPECT_TRUE(workers[0].job_store().Check({"last"}).value());
}

TEST(Store, ManyWatchersOfOneChangeAreChargedForItOnce) {
  const Daemon daemon({"--max-store=4MiB"});
  const Worker worker = Worker::Join(daemon.Options(1)).value();
  const Store store = worker.store();
  const std::string value(1 << 20, 'x');
  for (int again = 0; again < 5; ++again) {
    std::vector<Watcher> watchers;
    watchers.reserve(8);
    for (int i = 0; i < 8; ++i) watchers.push_back(store.Watch("k").value());
    ASSERT_OK(store.Set("k", value));
    ASSERT_OK(store.Set("other", value));
    for (const Watcher& watcher : watchers) {
      EXPECT_EQ(watcher.Next().value().size(), 1);
    }
  }
}

TEST(Rounds, CarryAnyBytes) {
  OnEachWorker(3, [](Worker& worker) {
    const Group world = worker.world();
    const std::string own(world.rank(), '\0');
    const Group::Parts all = {"", std::string(1, '\0'), std::string(2, '\0')};
    EXPECT_EQ(world.AllGather(own).value(), all);
    EXPECT_EQ(world.Concatenate(std::string(world.rank(), "abc"[world.rank()]))
                  .value(),
              "bcc");
    EXPECT_EQ(world.Gather(own, 1).value(),
              world.rank() == 1 ? all : Group::Parts());
    EXPECT_EQ(world.Scatter(all, 2).value(), own);
    for (int root = 0; root < 3; ++root) {
      EXPECT_EQ(world.Broadcast(own, root).value(), all[root]);
    }
    const std::string large(kLimit, 'x');
    EXPECT_TRUE(world.Broadcast(large, 1).value() == large);
  });
}

TEST(Rounds, WhatOneRankGetsWrongFailsAllAndOnlyThatRound) {
  OnEachWorker(2, [](Worker& worker) {
    const Group world = worker.world();
    EXPECT_THAT(
        world.Broadcast(std::string(kLimit + 1, 'x'), 1),
        Fails(StatusCode::kResourceExhausted, "rank 1.*67108865.*64 MiB"));
    EXPECT_THAT(world.AllGather(std::string(kLimit / 2 + 1, 'x')),
                Fails(StatusCode::kResourceExhausted, "total of the round"));
    EXPECT_THAT(world.Broadcast("", -1),
                Fails(StatusCode::kInvalidArgument, "root -1"));
    EXPECT_THAT(world.Scatter({"one"}, 0),
                Fails(StatusCode::kInvalidArgument, "needs 2 values"));
    EXPECT_THAT(world.WithLabel(StrCat("phase ", world.rank())).Barrier(),
                AllOf(Fails(StatusCode::kInvalidArgument, "rank 0 .*phase 0"),
                      Fails(StatusCode::kInvalidArgument, "rank 1 .*phase 1")));
    EXPECT_OK(world.Barrier());
  });
}

TEST(Rounds, HaveOneVerdictEvenAtTheDeadline) {
  const Daemon daemon;
  const std::vector<Worker> workers = JoinAll(daemon.Options(3));
  const absl::Status lonely =
      workers[0].world().Broadcast("x", 0, kMoment).status();
  EXPECT_THAT(lonely, Fails(StatusCode::kDeadlineExceeded,
                            "Broadcast.*missing: ranks 1-2"));
  EXPECT_THAT(MissingRanks(lonely), ElementsAre(1, 2));
  for (const int late : {1, 2}) {
    EXPECT_EQ(workers[late].world().Broadcast("", 0).status(), lonely);
  }
  for (int i = 0; i < 200; ++i) {
    const auto first =
        workers[0].world().BarrierAsync(absl::Microseconds(5 * i));
    const auto second = workers[1].world().BarrierAsync();
    ASSERT_EQ(workers[2].world().Barrier(), first.Get());
    ASSERT_EQ(second.Get(), first.Get());
  }
}

TEST(Groups, OverlapAndCanBeMadeAgain) {
  OnEachWorker(4, [](Worker& worker) {
    const Group world = worker.world();
    const std::string own = StrCat(world.rank());
    for (int again = 0; again < 3; ++again) {
      const Group half =
          world.Split(world.rank() % 2, -world.rank()).value().value();
      EXPECT_EQ(half.AllGather(own).value()[0],
                world.rank() % 2 == 0 ? "2" : "3");
      if (world.rank() == 3) continue;
      const Group three = world.Subgroup({2, 0, 1}).value();
      EXPECT_EQ(three.store().Count().value(), 0);
      EXPECT_THAT(three.AllGather(own).value(), ElementsAre("2", "0", "1"));
      EXPECT_OK(three.store().Set(own, ""));
      EXPECT_EQ(three.Members().value()[0].world_rank, 2);
    }
    EXPECT_THAT(world.Subgroup({world.rank(), 9}),
                Fails(StatusCode::kInvalidArgument, "range"));
    EXPECT_OK(world.Barrier());
  });
}

TEST(Jobs, AWaitingWorkerSaysWhoIsMissing) {
  const Daemon daemon(Prompt());
  std::list<Process> workers;
  for (const int rank : {0, 1, 3, 4, 6, 7}) {
    workers.emplace_back(Command{kMusterCheck, StrCat("--rank=", rank)},
                         daemon.Environment(8));
  }
  for (Process& worker : workers) {
    worker.Await("has 6 of 8 members; missing: ranks 2, 5");
  }
}

TEST(Jobs, ADeathFailsOnlyItsOwnAndTheNameFormsAgain) {
  // Each process joins its own job, and then one for weight sync.
  const auto join = [](const char* job, int size) {
    return Worker::Join({.job = job, .size = size}).value();
  };
  if (Role() == "trainer") {
    const Worker own = join("train", 8);
    const Worker sync = join("sync", 10);
    EXPECT_OK(sync.world().Barrier());
    WaitToBeKilled();
  }
  if (Role() == "server") {
    const Worker own = join("serve", 2);
    for (int run = 1; run <= 2; ++run) {
      const Worker sync = join("sync", 10);
      ASSERT_OK(sync.world().Barrier());
      Say("in step");
      EXPECT_THAT(sync.store().Get("weights"),
                  Fails(StatusCode::kAborted, "closed its connection"));
      ASSERT_OK(own.world().Barrier());
    }
    return;
  }
  const Daemon daemon(Prompt());
  std::list<Process> servers;
  for (int i = 0; i < 2; ++i) {
    servers.emplace_back(ThisTest(),
                         Merge(daemon.Environment(), {{"ROLE", "server"}}));
  }
  for (int run = 1; run <= 2; ++run) {
    std::list<Process> trainers;
    for (int i = 0; i < 8; ++i) {
      trainers.emplace_back(ThisTest(),
                            Merge(daemon.Environment(), {{"ROLE", "trainer"}}));
    }
    for (Process& server : servers) server.Await("in step");
  }
  for (Process& server : servers) EXPECT_EQ(server.Wait(), 0);
}

TEST(Fork, ChildrenAreHarmlessAndGetAClearError) {
  const Daemon daemon;
  std::optional<Worker> worker = Worker::Join(daemon.Options(1)).value();
  std::optional<Communicator> comm =
      Communicator::Create(worker->world()).value();
  for (int i = 0; i < 20; ++i) {
    const pid_t child = fork();
    if (child == 0) {
      const auto refused = Fails(StatusCode::kFailedPrecondition, "fork");
      const bool as_expected =
          i % 4 != 0 ||
          (::testing::Value(worker->world().Barrier(), refused) &&
           ::testing::Value(worker->job_store().Get("k"), refused) &&
           ::testing::Value(comm->Barrier().Wait(), refused));
      comm.reset();
      worker.reset();
      _exit(as_expected ? 0 : 1);
    }
    int status = -1;
    waitpid(child, &status, 0);
    ASSERT_EQ(status, 0);
    ASSERT_OK(worker->world().Barrier());
  }
  EXPECT_OK(comm->Close());
}

}  // namespace
}  // namespace muster::testing
