"""scikit-learn's neighbour estimators and KMeans on nearwise's engine. Change only the import."""

from importlib.util import find_spec

if find_spec("sklearn") is None:
    raise ImportError('nearwise.sklearn needs scikit-learn: pip install "nearwise[sklearn]"')

from nearwise.sklearn._kmeans import KMeans
from nearwise.sklearn._neighbors import (
    KNeighborsTransformer,
    NearestNeighbors,
    RadiusNeighborsTransformer,
)
from nearwise.sklearn._votes import KNeighborsClassifier, KNeighborsRegressor

__all__ = [
    "KMeans",
    "KNeighborsClassifier",
    "KNeighborsRegressor",
    "KNeighborsTransformer",
    "NearestNeighbors",
    "RadiusNeighborsTransformer",
]

for _name in __all__:
    globals()[_name].__module__ = __name__  # the name that pickles record
