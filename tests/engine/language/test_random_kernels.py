"""Random kernels give the same bits in every place. For a long campaign, on all cores:

RECO_RANDOM_KERNELS=200 pytest -n auto tests/engine/language/test_random_kernels.py
"""

import os

import pytest
from hypothesis import Phase, assume, given, seed, settings
from hypothesis import strategies as st
from random_kernels import bits_of, kernel_of, outputs_of, random_body, without_float64

from reco import RecoError
from reco.engine import places

KERNELS = int(os.environ.get("RECO_RANDOM_KERNELS", 0))
BATCHES = range(16 if KERNELS else 1)


@pytest.mark.slow
@pytest.mark.parametrize("batch", BATCHES)
def test_all_places_agree_on_random_kernels(batch):
    @seed(batch)
    @settings(max_examples=KERNELS or 12, phases=[Phase.generate], derandomize=False)
    @given(st.randoms(use_true_random=True))
    def agree(random):
        body = random_body(random) if random.random() < 0.5 else without_float64(random_body(random))
        try:
            expected = bits_of(outputs_of(kernel_of(body), "python"))
        except RecoError as error:
            assume("does not fit into 64 bits" not in str(error))  # such a constant is refused for all places
            raise
        for on in ["cpu", *(name for name in places.devices() if name != "emulated")]:
            kernel = kernel_of(body, bounds_checks=random.random() < 0.3)
            agrees = bits_of(outputs_of(kernel, on)) == expected
            assert agrees, f"On {on}, with bounds_checks={kernel.bounds_checks}:\n{body}"

    agree()
