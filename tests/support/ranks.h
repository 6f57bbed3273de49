#ifndef MUSTER_TESTS_SUPPORT_RANKS_H_
#define MUSTER_TESTS_SUPPORT_RANKS_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "tests/support/cluster.h"
#include "wire/environment.h"

namespace muster::testing {

// For a test program that is one rank of a job. Its tests share a worker, and a
// communicator on the backend that BACKEND names.
class OnRanks : public ::testing::Test {
 protected:
  static void SetUpTestSuite() {
    JoinOptions options{.call_timeout = absl::Seconds(50)};
    if (const std::string rank = wire::GetEnv("OMPI_COMM_WORLD_RANK");
        !rank.empty()) {
      // Against MPI's order, which the backend must not follow.
      options.rank =
          std::stoi(wire::GetEnv("OMPI_COMM_WORLD_SIZE")) - 1 - std::stoi(rank);
    }
    worker_ = new Worker(Worker::Join(options).value());
    // Lets real NCCL put several ranks on one GPU.
    setenv("NCCL_HOSTID", std::to_string(rank()).c_str(), 1);
    comm_ = new Communicator(Create({}));
  }

  static void TearDownTestSuite() {
    EXPECT_OK(comm_->Close());
    delete comm_;
    EXPECT_OK(worker_->world().Barrier());
    delete worker_;
  }

  static Worker& worker() { return *worker_; }
  static Communicator& comm() { return *comm_; }
  static int rank() { return worker().world().rank(); }
  static int size() { return worker().world().size(); }

  static Communicator Create(const CommunicatorOptions& options) {
    Communicator created =
        Communicator::Create(worker().world(), wire::GetEnv("BACKEND"), options)
            .value();
    // Or a slower rank could get the error of another's first call from Create.
    EXPECT_OK(worker().world().Barrier());
    return created;
  }

  // To the communicator's device, and back.
  static Buffer Put(const std::vector<int32_t>& values,
                    const Shape& shape = {}) {
    Buffer buffer =
        comm()
            .Allocate(DataType::kInt32,
                      shape.empty() ? Shape{std::ssize(values)} : shape)
            .value();
    EXPECT_OK(comm().Copy(values, buffer));
    return buffer;
  }
  static std::vector<int32_t> Get(const Buffer& buffer) {
    std::vector<int32_t> values(buffer.count());
    EXPECT_OK(comm().Copy(buffer, values));
    return values;
  }

 private:
  static inline Worker* worker_ = nullptr;
  static inline Communicator* comm_ = nullptr;
};

}  // namespace muster::testing

#endif  // MUSTER_TESTS_SUPPORT_RANKS_H_
