#ifndef MUSTER_COMM_GLOO_MESH_H_
#define MUSTER_COMM_GLOO_MESH_H_
#ifdef USE_GLOO

#include <memory>

#include "absl/status/status.h"
#include "gloo/context.h"
#include "muster/backend.h"

namespace muster::internal {

// A Gloo context that connects with one trade of addresses, and that another
// thread can interrupt, even in the middle of a transfer. Gloo's own can do
// neither. Its methods throw Gloo's exceptions.
class Mesh final : public gloo::Context {
 public:
  Mesh(int own_rank, int ranks);

  // Blocks.
  absl::Status Connect(Rendezvous& rendezvous);

  // Makes Connect, and every wait on the context's buffers, throw. Thread-safe.
  void Interrupt();

 private:
  class Tracker;
  class TrackedBuffer;

  std::shared_ptr<Tracker> tracker_;
};

}  // namespace muster::internal

#endif  // USE_GLOO
#endif  // MUSTER_COMM_GLOO_MESH_H_
