"""Wilson's run-length, variable-length code for 16-bit depth, as compressed_depth_image_transport writes it."""

import numpy as np
from numba import njit

from dspdh_ros.geometry import Array


@njit(cache=True, nogil=True)
def decode_rvl(words: Array, out: Array) -> bool:
    """Fill `out` (flat uint16, zeroed) from uint32 words. False if they are cut short or overrun the image."""
    position = filled = previous = 0
    while filled < len(out):
        zeros, position = _number(words, position)
        values, position = _number(words, position)
        if zeros < 0 or values < 0 or filled + zeros + values > len(out):
            return False
        filled += zeros
        for _ in range(values):
            zigzag, position = _number(words, position)
            if zigzag < 0:
                return False
            previous += (zigzag >> 1) ^ -(zigzag & 1)
            out[filled] = previous & 0xFFFF
            filled += 1
    return True


@njit(cache=True, inline="always")
def _number(words: Array, position: int) -> tuple[int, int]:
    """The number that starts at a nibble, or -1, and the nibble after it."""
    value = shift = 0
    while shift < 33 and position < 8 * len(words):
        nibble = (int(words[position >> 3]) >> (28 - 4 * (position & 7))) & 15
        value |= (nibble & 7) << shift
        position, shift = position + 1, shift + 3
        if nibble < 8:
            return value, position
    return -1, position


def warm_up() -> None:
    """Compile now, and not on a live frame."""
    decode_rvl(np.zeros(1, np.uint32), np.zeros(1, np.uint16))
