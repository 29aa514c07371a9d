"""Draws the README's chart from the tables of ratios in the docs."""

import re
from pathlib import Path

import matplotlib.pyplot as plt

DOCS = Path(__file__).parent.parent / "docs"
GROUPS = {  # a label, and a pattern for its jobs' names
    "Nearest rows, 64 to 1,024 columns": r"knn (euclidean|cosine) k=\d+ .*x(64|128|384|784|1024)$",
    "Nearest rows, cityblock": r"knn cityblock",
    "Nearest rows, 2 to 8 columns": r"knn euclidean .*x\d$",
    "Rows within a radius": r"within",
    "One query on an index": r"single",
    "Nearest documents": r"sparse knn",
    "Near-duplicate documents": r"sparse within",
    "Nearest bit codes": r"bits knn",
    "Nearest places": r"haversine",
    "Nearest strings": r"strings (knn|within)",
    "Matrix: Euclidean or cosine, float32": r"cdist (euclidean|cosine) float32",
    "Matrix: Euclidean, float64": r"[cp]dist euclidean float64 \d{4}",
    "Matrix: cityblock or chebyshev": r"cdist (cityblock|chebyshev)",
    "Matrix: sparse cosine": r"sparse cdist",
    "Matrix: six other numeric metrics": r"catalogue (can|bray|minkowski p=1|jen|cor|mah)\S* float",
    "Matrix: jaccard": r"bits cdist",
    "Matrix: mixed tables": r"gower cdist",
    "Matrix: strings": r"strings cdist",
    "kNN classifier": r"classifier",
    "k-means": r"kmeans",
    "Hierarchical clustering": r"linkage",
}


def measured_ratios() -> dict[str, float]:
    text = "".join((DOCS / page).read_text("utf-8") for page in ("benchmarks.md", "learning.md"))
    rows = re.findall(r"^\| ([^|]+) \|[^|]+\|[^|]+\| \*\*([\d.]+)\*\* \|", text, re.MULTILINE)
    return {name: float(ratio) for name, ratio in rows}


def main() -> None:
    ratios = measured_ratios()
    figure, axes = plt.subplots(figsize=(8, 6), layout="constrained")
    for place, pattern in enumerate(GROUPS.values()):
        values = [ratio for name, ratio in ratios.items() if re.match(pattern, name)]
        axes.plot([min(values), max(values)], [place, place], color="#9db8d2", linewidth=3)
        axes.plot(values, [place] * len(values), "o", color="#1f4e79", markersize=4)
    axes.axvline(1, color="black", linewidth=1)
    axes.set(xscale="log", xlabel="Speed, as a multiple of the fastest peer. Each dot is a job.")
    axes.set_xticks(ticks := (1, 2, 5, 10, 20, 50, 100), [f"{tick}×" for tick in ticks])
    axes.set_yticks(range(len(GROUPS)), list(GROUPS))
    axes.invert_yaxis()
    axes.grid(axis="x", color="#e4e4e4")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(DOCS / "images" / "ratios.png", dpi=110)


if __name__ == "__main__":
    main()
