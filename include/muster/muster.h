// All of muster's public interface.
#ifndef MUSTER_MUSTER_H_
#define MUSTER_MUSTER_H_

#include "muster/backend.h"       // IWYU pragma: export
#include "muster/communicator.h"  // IWYU pragma: export
#include "muster/interrupt.h"
#include "muster/nccl.h"    // IWYU pragma: export
#include "muster/worker.h"  // IWYU pragma: export

#endif  // MUSTER_MUSTER_H_
