"""Fits under other metrics and methods, each beside the usual fit of its size.

python experiments/settings.py --data FOLDER
"""

from functools import partial

from harness import datasets, report
from stages import seconds

from embedkit import TSNE


def main() -> None:
    images = datasets.reduced("fashion", report.parser(__doc__).parse_args().data)[0]
    texts = datasets.documents(5_000)[0]
    cosine, manhattan = {"metric": "cosine"}, {"metric": "manhattan"}
    cases = [
        ("Jaccard, 1,000 sparse rows", texts[:1_000], {"metric": "jaccard"}, cosine),
        ("Jaccard, 5,000 sparse rows", texts, {"metric": "jaccard"}, cosine),
        ("Manhattan, 3,000 × 50", images[:3_000], manhattan, {}),
        ("Manhattan, 30,000 × 50", images[:30_000], manhattan, {}),
        ("3-D by fft, 450 × 50", images[:450], {"n_components": 3, "method": "fft"}, {}),
        ("global_weight, 20,000 × 50", images[:20_000], {"global_weight": 0.3}, {}),
    ]
    rows = [
        [name, *(f"{seconds(partial(TSNE(**settings).fit, X)):.2f}" for settings in both)]
        for name, X, *both in cases
    ]
    report.print_table(["case", "seconds", "usual"], rows)


if __name__ == "__main__":
    main()
