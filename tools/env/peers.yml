# PyTorch, for the launcher's tests and the benchmarks.
channels: [conda-forge, nodefaults]
dependencies:
  - python=3.13
  - pytorch=2.14.1=cpu_mkl*
  - numpy
  - psutil
