#ifndef MUSTER_WIRE_VERSION_H_
#define MUSTER_WIRE_VERSION_H_

namespace muster::wire {

// The packages take their version from this line.
inline constexpr char kVersion[] = "0.2.0";

}  // namespace muster::wire

#endif  // MUSTER_WIRE_VERSION_H_
