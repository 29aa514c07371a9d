"""Leave-one-out accuracy against the number of neighbours, on scikit-learn's handwritten digits.

The data are by Alpaydin and Kaynak (1998), from the UCI Machine Learning Repository.
"""

import matplotlib.pyplot as plt
from sklearn.datasets import load_digits

from nearwise.sklearn import KNeighborsClassifier

COUNTS = [1, 2, 3, 4, 5, 7, 10, 15, 20, 30, 50]
VOTES = {
    "uniform": {},
    "uniform, ties to the nearest": {"tie_break": "nearest"},
    "by distance": {"weights": "distance"},
    "by squared distance": {"weights": "distance_squared"},
}
images, digits = load_digits(return_X_y=True)

figure, axes = plt.subplots(figsize=(7, 4), layout="constrained")
for name, options in VOTES.items():
    model = KNeighborsClassifier(**options).fit(images, digits)
    # Without queries, each image is classified by the others.
    scores = [100 * model.set_params(n_neighbors=k).score(None, digits) for k in COUNTS]
    print(f"{name}: at best {max(scores):.1f}%, with k = {COUNTS[scores.index(max(scores))]}")
    axes.semilogx(COUNTS, scores, marker=".", label=name)
axes.set(title="1,797 handwritten digits, leave-one-out", xlabel="k", ylabel="accuracy (%)")
axes.set_xticks(COUNTS, map(str, COUNTS))
axes.minorticks_off()
axes.legend(title="votes", frameon=False)
figure.savefig("accuracy_by_k.png", dpi=100)
