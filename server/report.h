// Jobs' status in words, for the terminal and the page. Thread-safe.
#ifndef MUSTER_SERVER_REPORT_H_
#define MUSTER_SERVER_REPORT_H_

#include <string>
#include <vector>

#include "muster/v1/operator.pb.h"

namespace muster::server {

// "running", "stuck" and so on.
std::string NameOf(v1::JobStatus::State state);

// The state and the size.
std::string Headline(const v1::JobStatus& job);
// Why it is not moving, the likeliest cause first. A few printable lines,
// whatever the job's size.
std::vector<std::string> Findings(const v1::JobStatus& job);

// All of that for a few jobs, and less of it for many. They must be in order of
// name.
std::string Report(const v1::StatusResponse& status);

// Ends with a line end.
std::string ToJson(const google::protobuf::Message& message, bool one_line);

}  // namespace muster::server

#endif  // MUSTER_SERVER_REPORT_H_
