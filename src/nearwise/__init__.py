"""Fast, accurate distance matrices and exact nearest neighbours on multicore CPUs."""

from nearwise._cluster.kmeans import Clusters, kmeans
from nearwise._cluster.ksummary import ksummary
from nearwise._cluster.linkage import linkage
from nearwise._entropy import entropy
from nearwise._index import Index
from nearwise._inputs.bits import Bits
from nearwise._machine import show_config
from nearwise._metrics import metrics
from nearwise._pairwise import cdist, cdist_blocks, paired, pdist
from nearwise._results import Matches, Neighbors
from nearwise._search import knn, within
from nearwise._similarity import similarity
from nearwise._version import __version__

__all__ = [
    "Bits",
    "Clusters",
    "Index",
    "Matches",
    "Neighbors",
    "__version__",
    "cdist",
    "cdist_blocks",
    "entropy",
    "kmeans",
    "knn",
    "ksummary",
    "linkage",
    "metrics",
    "paired",
    "pdist",
    "show_config",
    "similarity",
    "within",
]
