#include "absl/synchronization/notification.h"
#include "tests/support/cluster.h"

namespace muster::testing {
namespace {

// Has only what every backend must, so that muster composes all the rest.
class Minimal : public Backend {
 public:
  absl::Status Connect(Rendezvous& rendezvous) override {
    return inner_->Connect(rendezvous);
  }
  bool Supports(Primitive::Kind, DataType, size_t) const override {
    return false;
  }
  absl::Status Run(const Primitive& primitive) override {
    EXPECT_EQ(primitive.kind, Primitive::Kind::kExchange);
    return inner_->Run(primitive);
  }
  absl::Status Deliver(const Message& message) override {
    return inner_->Deliver(message);
  }
  void Abort() override { inner_->Abort(); }

 private:
  std::unique_ptr<Backend> inner_ = FindBackend("builtin").value()().value();
};

TEST(BackendTable, AProgramsOwnBackendWorksAndOutlivesItsRemoval) {
  const BackendFactory factory = [] { return std::make_unique<Minimal>(); };
  ASSERT_OK(RegisterBackend("minimal", factory));
  EXPECT_THAT(RegisterBackend("minimal", factory),
              Fails(StatusCode::kAlreadyExists, "minimal"));
  OnEachWorker(3, [](Worker& worker) {
    Communicator comm = Communicator::Create(worker.world(), "minimal").value();
    ASSERT_OK(worker.world().Barrier());
    if (comm.rank() == 0) EXPECT_OK(RemoveBackend("minimal"));
    std::vector<int> data(1000, comm.rank());
    ASSERT_OK(comm.AllReduce(data, ReduceOp::kSum).Wait());
    EXPECT_THAT(data, ::testing::Each(3));
  });
  EXPECT_THAT(FindBackend("minimal"),
              Fails(StatusCode::kNotFound, "builtin, gloo"));
}

TEST(BackendTable, AnInterruptEndsAConnectThatHangs) {
  static absl::Notification connecting;
  struct Stuck : Minimal {
    absl::Status Connect(Rendezvous&) override {
      connecting.Notify();
      aborted.WaitForNotification();
      return absl::OkStatus();
    }
    void Abort() override { aborted.Notify(); }
    absl::Notification aborted;
  };
  ASSERT_OK(RegisterBackend("stuck", [] { return std::make_unique<Stuck>(); }));
  OnEachWorker(1, [](Worker& worker) {
    const Interruptible scope([] { return connecting.HasBeenNotified(); });
    EXPECT_THAT(Communicator::Create(worker.world(), "stuck"),
                Fails(StatusCode::kCancelled, "stuck backend was interrupted"));
  });
  EXPECT_OK(RemoveBackend("stuck"));
}

TEST(BackendTable, LookUpsGoOnWhileOthersRegisterAndRemove) {
  InParallel(4, [](int thread) {
    const std::string name = std::to_string(thread);
    for (int i = 0; i < 500; ++i) {
      ASSERT_OK(RegisterBackend(name, [] { return absl::UnknownError(""); }));
      ASSERT_TRUE(FindBackend(name).ok() && FindBackend("builtin").ok());
      ASSERT_OK(RemoveBackend(name));
    }
  });
}

TEST(BackendTable, RanksThatAskForDifferentBackendsAreTold) {
  OnEachWorker(2, [](Worker& worker) {
    EXPECT_THAT(
        Communicator::Create(worker.world(),
                             worker.world().rank() == 0 ? "builtin" : "mpi"),
        Fails(StatusCode::kInvalidArgument, "ranks disagree.*mpi"));
  });
}

}  // namespace
}  // namespace muster::testing
