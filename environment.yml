# conda env create -f environment.yml && conda activate reco && reco lab
# With an NVIDIA GPU, then add: pip install -e ".[cuda13]"  (or cuda12, if nvidia-smi shows CUDA 12)
name: reco
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - pip
  - pip:
      # From pip, since conda-forge's builds of these three lag behind what Numba needs.
      - awkward>=2.15
      - hist
      - uproot
      - -e .[test]
