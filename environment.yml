# The same environment as `make install`, through conda. setup.cfg lists the packages.
name: vidcap
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.11
  - pip
  - pip:
      - -e .[dev]
