// What libmuster_NAME.so exports. A plugin cannot call into muster other than
// through virtual methods.
#ifndef MUSTER_COMM_PLUGIN_H_
#define MUSTER_COMM_PLUGIN_H_

#include "muster/backend.h"

// Returns a backend that the caller owns. A plugin that was built without its
// library lacks this function.
extern "C" muster::Backend* MusterNewBackend();

#endif  // MUSTER_COMM_PLUGIN_H_
