"""Near-duplicate paragraphs among the docstrings of scikit-learn's estimators."""

import inspect

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.utils import all_estimators

import nearwise as nw

docs = (inspect.getdoc(estimator) or "" for _, estimator in all_estimators())
paragraphs = {" ".join(text.split()) for doc in docs for text in doc.split("\n\n")}
texts = sorted(text for text in paragraphs if len(text) > 80)

X = TfidfVectorizer().fit_transform(texts)
groups = nw.within(X, radius=0.1, metric="cosine").groups()

sizes = np.bincount(groups)
print(f"{len(texts)} paragraphs, {(sizes > 1).sum()} groups of near-duplicates")
for group in np.argsort(-sizes, kind="stable")[:3]:
    print(f"\n{sizes[group]} versions, such as:")
    for row in np.flatnonzero(groups == group)[:3]:
        print(" ", texts[row][:150])
