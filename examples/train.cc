// Data-parallel logistic regression that carries on when workers die:
//
//   muster run --nproc-per-node 5 --spares 1 --on-failure=replace train
//
// A batch depends only on the step and the rank, and weights change only once a
// step is committed. So a run that loses workers ends with exactly the weights
// of one that does not, as long as their places are filled.
//
// Besides muster it needs CLI11 (libcli11-dev), for its flags.
#include <algorithm>
#include <array>
#include <chrono>
#include <cmath>
#include <csignal>
#include <iostream>
#include <random>
#include <string>
#include <vector>

#include "CLI/CLI.hpp"
#include "absl/crc/crc32c.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "muster/muster.h"

namespace {

constexpr int kFeatures = 64;
constexpr int kBatch = 32;
constexpr double kLearningRate = 0.5;

struct Flags {
  int steps = 200;
  int kill_rank = -1;
  bool freeze = false;
  std::string backend;
};

struct Model {
  std::array<int64_t, 1> step = {0};  // The next one to take.
  std::vector<double> weights = std::vector<double>(kFeatures);
};

// The gradient on this rank's batch, and after it the loss.
std::vector<double> Gradient(const Model& model, int rank) {
  std::seed_seq seed{model.step[0], int64_t{rank}};
  std::mt19937 random(seed);
  std::normal_distribution<double> normal;
  std::vector<double> gradient(kFeatures + 1);
  for (int sample = 0; sample < kBatch; ++sample) {
    std::array<double, kFeatures> x{};
    double truth = 0;
    double score = 0;
    for (int i = 0; i < kFeatures; ++i) {
      x[i] = normal(random);
      truth += x[i] * std::sin(i);
      score += x[i] * model.weights[i];
    }
    const double sign = truth > 0 ? 1 : -1;
    const double slope = -sign / (1 + std::exp(sign * score));
    for (int i = 0; i < kFeatures; ++i) gradient[i] += slope * x[i] / kBatch;
    gradient[kFeatures] += std::log1p(std::exp(-sign * score)) / kBatch;
  }
  return gradient;
}

// Gives newcomers the model of the rank that is furthest on.
absl::Status CatchUp(muster::Communicator& comm, Model& model) {
  std::vector<int64_t> steps(comm.size());
  absl::Status status = comm.AllGather(model.step, steps).Wait();
  if (!status.ok()) return status;
  const auto furthest = std::ranges::max_element(steps);
  // After a failure an output is unspecified, so the model is not the output.
  Model received = model;
  received.step[0] = *furthest;
  status = comm.Broadcast(received.weights,
                          static_cast<int>(furthest - steps.begin()))
               .Wait();
  if (status.ok()) model = received;
  return status;
}

double Milliseconds() {
  return std::chrono::duration<double, std::milli>(
             std::chrono::steady_clock::now().time_since_epoch())
      .count();
}

// For --kill-rank: dies, unless an earlier holder of the rank has.
void DieOnce(const muster::Worker& worker, int signal) {
  const auto first = worker.job_store().CompareAndSet(
      "killed at", std::nullopt, absl::StrFormat("%f", Milliseconds()));
  if (first.ok() && first->success) std::raise(signal);
}

void ReportRecovery(const muster::Worker& worker) {
  const double now = Milliseconds();
  std::string report;
  for (const std::string& cause : worker.placement().departures) {
    report += cause + "\n";
  }
  const auto killed = worker.job_store().TryGet("killed at");
  if (double then = 0;
      killed.ok() && *killed && absl::SimpleAtod(**killed, &then)) {
    absl::StrAppendFormat(
        &report, "recovered: %.0f ms from the kill to a good all-reduce\n",
        now - then);
  }
  std::cout << report << std::flush;
}

enum class Next : uint8_t { kRejoin, kLeave };

// Trains for as long as this generation lasts.
absl::StatusOr<Next> Train(muster::Worker& worker, Model& model,
                           const Flags& flags) {
  auto comm = muster::Communicator::Create(worker.world(), flags.backend);
  if (!comm.ok()) return comm.status();
  if (absl::Status status = CatchUp(*comm, model); !status.ok()) return status;
  const int64_t first = model.step[0];
  while (model.step[0] < flags.steps) {
    const int64_t step = model.step[0];
    if (comm->rank() == flags.kill_rank && step == flags.steps / 2) {
      DieOnce(worker, flags.freeze ? SIGSTOP : SIGKILL);
    }
    std::vector<double> gradient = Gradient(model, comm->rank());
    absl::Status status =
        comm->AllReduce(gradient, muster::ReduceOp::kAverage).Wait();
    if (!status.ok()) return status;
    if (comm->rank() == 0 && step == first) ReportRecovery(worker);

    const absl::StatusOr<muster::StepOutcome> outcome = worker.Step(step);
    if (!outcome.ok()) return outcome.status();
    for (int i = 0; i < kFeatures; ++i) {
      model.weights[i] -= kLearningRate * gradient[i];
    }
    ++model.step[0];
    if (comm->rank() == 0 && step % 50 == 0) {
      std::cout << absl::StrFormat("step %d, loss %.4f\n", step,
                                   gradient[kFeatures])
                << std::flush;
    }
    if (outcome->reform) return outcome->depart ? Next::kLeave : Next::kRejoin;
  }
  if (comm->rank() == 0) {
    const absl::crc32c_t checksum = absl::ComputeCrc32c(
        {reinterpret_cast<const char*>(model.weights.data()),
         kFeatures * sizeof(double)});
    std::cout << absl::StrFormat("final weights %v\n", checksum) << std::flush;
  }
  return Next::kLeave;
}

absl::Status Run(const muster::JoinOptions& options, const Flags& flags) {
  absl::StatusOr<muster::Worker> worker = muster::Worker::Join(options);
  absl::Status status = worker.status();
  Model model;
  while (status.ok()) {
    const absl::StatusOr<Next> next = Train(*worker, model, flags);
    if (next.ok() && *next == Next::kLeave) return worker->Leave();
    if (!next.ok() && !muster::IsMemberLost(next.status())) {
      return next.status();
    }
    status = worker->Rejoin().status();
  }
  // A spare that was never needed has done its duty.
  return absl::IsOutOfRange(status) ? absl::OkStatus() : status;
}

}  // namespace

int main(int argc, char** argv) {
  CLI::App app("Trains a small model on all ranks, and survives their deaths.");
  muster::JoinOptions options{.depart_on_signal = SIGUSR1};
  Flags flags;
  app.add_option("--steps", flags.steps);
  app.add_option("--backend", flags.backend, "A CPU backend");
  app.add_option("--kill-rank", flags.kill_rank, "This rank is killed halfway");
  app.add_flag("--freeze", flags.freeze, "It falls silent instead");
  app.add_option("--min-size", options.min_size);
  app.add_option("--spares", options.spares);
  CLI11_PARSE(app, argc, argv);
  const absl::Status status = Run(options, flags);
  if (!status.ok()) std::cerr << status << "\n";
  return status.ok() ? 0 : 1;
}
