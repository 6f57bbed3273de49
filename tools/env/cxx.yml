# The compiler, the libraries that muster links, and what the tests start.
channels: [conda-forge, nodefaults]
dependencies:
  - gxx_linux-64=16
  # mold 2.40 cannot read GCC 16's linker scripts.
  - lld=22.1
  - pkg-config=0.29
  - patchelf=0.19
  - libgrpc=1.83
  # conda-forge builds gRPC against version 3.
  - openssl=3
  - zlib=1.3
  - asio=1.36
  - cli11=2.7
  - libsqlite=3
  - cpp-httplib=0.43
  - prometheus-cpp=1.3
  - nanobind=2.12
  - etcd=3.4
  - gtest=1.18
  # Version 5 links a libibverbs of its own, and Debian's Gloo loads another.
  - openmpi=4.1.6
  - python=3.11
  - wheel
  - grpcio=1.83
  - protobuf
