# vidcap with its newest dependencies, through conda. setup.cfg lists the packages.
name: vidcap
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.11
  - pip
  - pip:
      - -e .[dev]
