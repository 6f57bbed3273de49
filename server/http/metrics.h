#ifndef MUSTER_SERVER_HTTP_METRICS_H_
#define MUSTER_SERVER_HTTP_METRICS_H_

#include <string>

#include "server/server.h"

namespace muster::server {

// In Prometheus's text format. Blocks as Server::Operate does.
std::string Metrics(Server& server);

}  // namespace muster::server

#endif  // MUSTER_SERVER_HTTP_METRICS_H_
