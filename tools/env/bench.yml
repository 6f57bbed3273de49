# The peers that the benchmarks run, and what draws their plot.
channels: [conda-forge, nodefaults]
dependencies:
  - python=3.13
  - pytorch=2.14.1=cpu_mkl*
  - matplotlib-base
  - numpy
  - psutil
  - pip
  - pip:
      # conda-forge's JAX and PyTorch need different Abseils.
      - jax==0.12.2
      - torchft==0.2.0
