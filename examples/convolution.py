"""Runs convolution.slang, 3 x 3 with a stride of 2, and checks it against NumPy."""

import numpy as np
from checking import ON, check_result, compile_example, count_tiles, create_random
from numpy.lib.stride_tricks import sliding_window_view

count, height, width, channels, filters = 2, 13, 18, 5, 20
images, weights, bias = (
    create_random(count, height, width, channels),
    create_random(3, 3, channels, filters),
    create_random(filters),
)
padded = np.pad(images.astype(float), ((0, 0), (1, 1), (1, 1), (0, 0)))
patches = sliding_window_view(padded, (3, 3), axis=(1, 2))[:, ::2, ::2]
expected = np.einsum("nyxcij,ijcf->nyxf", patches, weights.astype(float)) + bias
features = np.zeros(expected.shape, np.float32)

shape = {"imageSize": (width, height), "filterSize": (3, 3), "stride": (2, 2), "padding": (1, 1), "dilation": (1, 1)}
shape |= {"images": count, "channels": channels, "filters": filters}
arguments = {"images": images, "weights": weights, "bias": bias.astype(np.float32), "features": features}
groups = (count_tiles(filters, 64), count_tiles(features.size // filters, 64), 1)
compile_example(__file__).run({**arguments, "shape": shape}, groups=groups, on=ON)

check_result("convolution", features, expected, 1e-3)
