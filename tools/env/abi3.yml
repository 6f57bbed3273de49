# The oldest Python whose stable interface nanobind can use.
channels: [conda-forge, nodefaults]
dependencies:
  - python=3.12
