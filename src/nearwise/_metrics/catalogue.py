"""One row a metric. It drives dispatch, the checks, the table in the docs and the tests."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from nearwise._metrics import binary, gower, recipes, transforms
from nearwise._metrics.recipes import Recipe

METRIC = "nonnegative identity symmetry triangle"
SEMIMETRIC = "nonnegative identity symmetry"
DIVERGENCE = "nonnegative identity"

NUMBERS = "numbers"
BINARY = "numbers bits sets"


@dataclass(frozen=True)
class Metric:
    name: str
    aliases: tuple[str, ...]
    family: str
    formula: str
    parameters: tuple[str, ...]
    data: tuple[
        str, ...
    ]  # numbers (dense or sparse), missing, codes, bits, sets, strings or tables
    edge: str  # what happens where the formula fails
    axioms: tuple[str, ...]  # with the default parameters
    similarity: str | None = field(repr=False)  # the transform that gives its own coefficient
    recipe: Callable[..., Recipe] = field(repr=False)  # from the width and the settled parameters


def _row(
    family: str,
    names: str,
    formula: str,
    recipe: Callable[..., Recipe],
    parameters: str = "",
    axioms: str = METRIC,
    edge: str = "",
    similarity: str | None = None,
    data: str = NUMBERS,
) -> Metric:
    name, *aliases = names.split()
    lists = tuple(parameters.split()), tuple(data.split()), edge, tuple(axioms.split())
    return Metric(name, tuple(aliases), family, formula, *lists, similarity, recipe)


_minkowski = partial(_row, "Minkowski", parameters="w scale")
_scaled = partial(_row, "Scaled")
_angle = partial(_row, "Angle", axioms=SEMIMETRIC, similarity="complement")
_distribution = partial(
    _row, "Distributions", parameters="scale", edge="Negative input is refused."
)
_codes = partial(_row, "Codes", similarity="complement")
_binary = partial(_row, "Binary", similarity="complement", data=BINARY, parameters="w")
_string = partial(
    _row,
    "Strings",
    recipe=recipes.strings,
    parameters="normalize processor",
    edge="`normalize=True` divides by the longer length.",
    data="strings",
)

_jaro = partial(_string, axioms=SEMIMETRIC, similarity="complement")

_EMPTY = "Two empty rows are at 0."
_SUM = "Negative input, and a row that sums to 0, are refused."
_CONSTANT = "NaN for a constant row."

# fmt: off
CATALOGUE = (
    _minkowski("euclidean euclid eu e l2", "√Σ w (x − y)²", partial(recipes.minkowski, p=2)),
    _minkowski("sqeuclidean sqeuclid sqe", "Σ w (x − y)²",
               partial(recipes.minkowski, p=2, root=False), axioms=SEMIMETRIC),
    _minkowski("cityblock cblock cb c l1 manhattan", "Σ w |x − y|",
               partial(recipes.minkowski, p=1)),
    _minkowski("chebyshev chebychev cheby cheb ch", "max |x − y| where w > 0",
               partial(recipes.minkowski, p=float("inf"))),
    _minkowski("minkowski mi m pnorm", "(Σ w |x − y|^p)^(1/p); p = 2", recipes.minkowski,
               parameters="p w scale", edge="Any p > 0, or inf. Under 1, no triangle inequality."),

    _scaled("seuclidean se s", "√Σ (x − y)² / V", recipes.seuclidean, "V scale",
            edge="A variance of 0 is refused."),
    _scaled("mahalanobis mahal mah", "√((x − y) VI (x − y))", recipes.mahalanobis, "VI scale",
            edge="A singular covariance is refused."),
    _scaled("canberra", "Σ w |x − y| / (|x| + |y|)", partial(recipes.by_rule, "canberra"),
            "w scale", edge="0/0 adds 0."),
    _scaled("braycurtis", "Σ w |x − y| / Σ w |x + y|", partial(recipes.by_rule, "braycurtis"),
            "w scale", SEMIMETRIC, _EMPTY, "complement"),
    _scaled("nan_euclidean", "√(columns × mean of the known (x − y)²)", recipes.nan_euclidean,
            "scale", SEMIMETRIC, "NaN is missing. NaN if no column is known in both.",
            data="numbers missing"),

    _angle("cosine cos", "1 − x·y / (‖x‖ ‖y‖)", recipes.cosine, "w scale", data=BINARY,
           edge="A zero row is at 1 from every row, but the diagonal of `cdist(X)` is 0."),
    _angle("correlation co", "1 − Pearson's r", recipes.correlation, "w scale", edge=_CONSTANT),
    _angle("spearman", "1 − Pearson's r of the ranks", recipes.spearman, "scale",
           edge=f"Ties share their mean rank. {_CONSTANT}"),
    _angle("angular", "the angle / π", recipes.angular, "scale", axioms=METRIC,
           edge="A zero row is at 1/2, as under cosine."),
    _angle("tanimoto", "1 − x·y / (x·x + y·y − x·y)", recipes.tanimoto, "scale", edge=_EMPTY,
           data=BINARY),
    _angle("dot", "−x·y", recipes.dot, "scale", axioms="symmetry", similarity="negative",
           edge="The nearest row has the largest product."),

    _distribution("jensenshannon js", "√((KL(p, m) + KL(q, m)) / 2), m = (p + q) / 2",
                  recipes.jensenshannon, parameters="base scale", edge=_SUM),
    _distribution("hellinger", "‖√p − √q‖ / √2", partial(recipes.on_roots, "root"), edge=_SUM),
    _distribution("bhattacharyya", "−ln Σ √(p q)", partial(recipes.on_roots, "minus_log"),
                  axioms=SEMIMETRIC, edge=f"{_SUM} Disjoint rows are at inf.", similarity="exp"),
    _distribution("chisquare", "Σ (x − y)² / (x + y)",
                  partial(recipes.by_rule, "chisquare", nonnegative=True), axioms=SEMIMETRIC),
    _distribution("kl", "Σ x ln(x / y) − x + y", partial(recipes.divergence, "kl", transforms.kl),
                  axioms=DIVERGENCE, edge="Negative input is refused. inf if y = 0 < x."),
    _distribution("itakura_saito", "Σ x / y − ln(x / y) − 1",
                  partial(recipes.divergence, "itakura_saito", transforms.itakura_saito),
                  axioms=DIVERGENCE, edge="Negative input is refused. 0/0 adds 0; one 0 adds inf."),
    _distribution("bregman", "φ(x) − φ(y) − ∇φ(y)·(x − y)", recipes.bregman,
                  parameters="phi grad scale", axioms=DIVERGENCE,
                  edge="`phi` must be convex. Both functions take one row."),

    _codes("hamming matching hamm ha h", "the share of positions that differ", recipes.hamming,
           "w normalize universe processor", data="numbers codes bits sets strings",
           edge="`normalize=False` counts them. Strings must have one length."),
    _codes("mismatch", "that share, among positions not both 0",
           partial(recipes.by_rule, "mismatch"), "w", data="numbers codes", edge=_EMPTY),
    _codes("ruzicka", "1 − Σ w min(x, y) / Σ w max(x, y)",
           partial(recipes.by_rule, "ruzicka", nonnegative=True), "w scale",
           edge=f"Negative input is refused. {_EMPTY}"),

    _binary("jaccard jacc ja j", "(b + c) / (a + b + c)", binary.jaccard, edge=_EMPTY),
    _binary("dice sorensen", "(b + c) / (2a + b + c)", binary.dice, axioms=SEMIMETRIC, edge=_EMPTY),
    _binary("rogerstanimoto", "2 (b + c) / (n + b + c)", binary.rogerstanimoto,
            parameters="w universe"),
    _binary("russellrao", "(n − a) / n", binary.russellrao, parameters="w universe",
            axioms="nonnegative symmetry triangle", edge="A row is not at 0 from itself."),
    _binary("sokalsneath", "2 (b + c) / (a + 2 (b + c))", binary.sokalsneath, edge=_EMPTY),
    _binary("yule", "2 b c / (a (n − a − b − c) + b c)", binary.yule, parameters="w universe",
            axioms=SEMIMETRIC, edge="0 if b c = 0."),
    _binary("ochiai", "1 − a / √((a + b) (a + c))", binary.ochiai, axioms=SEMIMETRIC, edge=_EMPTY),
    _binary("overlap", "1 − a / min(a + b, a + c)", binary.overlap, axioms=SEMIMETRIC, edge=_EMPTY),
    _binary("tversky", "1 − a / (a + alpha b + beta c); both are 1", binary.tversky,
            parameters="alpha beta w", edge=f"Asymmetric unless alpha = beta. {_EMPTY}"),
    _binary("set_difference", "b", binary.set_difference, similarity=None,
            axioms="nonnegative identity triangle"),
    _binary("symmetric_difference", "b + c", binary.symmetric_difference, similarity=None),

    _row("Earth", "haversine", "the great-circle distance between (latitude, longitude) rows",
         recipes.haversine, "degrees unit",
         edge="Radians unless `degrees=True`. `unit` is \"km\", \"m\" or \"mi\"."),

    _string("levenshtein", "the fewest insertions, deletions and substitutions"),
    _string("osa", "the same with swaps of neighbours, but no letter edited twice",
            axioms=SEMIMETRIC),
    _string("damerau_levenshtein", "the same without that limit"),
    _string("indel", "the fewest insertions and deletions",
            edge="`normalize=True` divides by both lengths together."),
    _jaro("jaro", "1 − Jaro's similarity", edge="Two empty strings are at 0."),
    _jaro("jaro_winkler", "the same, less a tenth for each of up to 4 equal first letters",
          edge="That applies only above a similarity of 0.7."),

    _row("Tables", "gower", "Σ w term / Σ w, over the columns that the pair can use", gower.recipe,
         "kinds w min_overlap ranges", SEMIMETRIC, "NaN with under `min_overlap` usable columns.",
         "complement", "tables missing"),
)
# fmt: on

CUSTOM = _row("Custom", "custom", "f(u, v)", recipes.custom, axioms="", data="")
