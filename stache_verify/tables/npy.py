"""Reading NumPy's .npy files. One that holds a pickle is refused."""

import io

import numpy as np

from stache_verify.kernel.arrays import Array
from stache_verify.runtime.errors import InputError

NPY_START = b"\x93NUMPY"


def read_npy(data: bytes, label: str, refusal: type[InputError] = InputError) -> Array:
    try:
        return np.lib.format.read_array(io.BytesIO(data), allow_pickle=False)
    except Exception as error:  # a damaged header raises almost anything, a MemoryError included
        if "allow_pickle=False" in str(error):
            raise refusal(
                f"{label} holds Python objects, such as a dict, as a pickle, which is never run. "
                "Save an array of numbers."
            ) from None
        raise refusal(f"{label} is damaged or incomplete, or is not a NumPy file. Save it with numpy.save.") from None
