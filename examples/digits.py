"""The nearest neighbours of the handwritten digits that scikit-learn ships, beside SciPy."""

import timeit

import numpy as np
from scipy.spatial.distance import cdist
from sklearn.datasets import load_digits

import nearwise as nw

K = 5
images, labels = load_digits(return_X_y=True)


def with_nearwise() -> np.ndarray:
    return nw.knn(images, k=K).distances


def with_scipy() -> np.ndarray:
    matrix = cdist(images, images)
    np.fill_diagonal(matrix, np.inf)
    return np.sort(np.partition(matrix, K)[:, :K])


distances, indices = nw.knn(images, k=K)
for row in range(5):
    print(
        f"image {row} (a {labels[row]}): neighbours {indices[row]}, "
        f"showing {labels[indices[row]]}, at {distances[row].round(1)}"
    )

ours, theirs = (
    min(timeit.repeat(call, number=1, repeat=5)) for call in (with_nearwise, with_scipy)
)
print(f"{len(images)} images: nearwise {1000 * ours:.1f} ms, SciPy {1000 * theirs:.1f} ms")
print("same distances:", np.allclose(with_nearwise(), with_scipy(), rtol=1e-12, atol=0))
