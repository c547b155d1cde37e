"""The default schedule beside openTSNE on differently shaped data sets.

    python experiments/shapes.py [SHAPE ...] [--reuse]

Scores hide torn and exploded maps, so look at the contact sheet: experiments/output/shapes/sheet.png.
"""

import argparse

import numpy as np
from harness import report
from harness.contestants import CONTESTANTS
from harness.scoring import Reference
from harness.synthetic import SHAPES


def main() -> None:
    options = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    options.add_argument("shapes", nargs="*", metavar="shape", help=f"{', '.join(SHAPES)} (default: all)")
    options.add_argument("--rows", type=int, default=3_000)
    options.add_argument("--seed", type=int, default=0, help="of the data")
    options.add_argument(
        "--reuse", action="store_true", help="take openTSNE's saved maps where there are any"
    )
    args = options.parse_args()
    if unknown := set(args.shapes) - set(SHAPES):
        options.error(f"unknown shapes: {', '.join(sorted(unknown))}")

    table, maps, colours = [], {}, {}
    for shape in args.shapes or SHAPES:
        X, colour = SHAPES[shape](np.random.default_rng(args.seed), args.rows)
        X = X.astype(np.float32)
        path = report.output_path(f"shapes/{shape}-{args.rows}-{args.seed}-opentsne.npy")
        if not (args.reuse and path.exists()):
            np.save(path, CONTESTANTS["opentsne"](X))
        pair = {f"{shape}: embedkit": CONTESTANTS["embedkit"](X), f"{shape}: openTSNE": np.load(path)}
        maps |= pair
        colours |= dict.fromkeys(pair, colour)
        ours, theirs = map(Reference(X, colour).score, pair.values())
        table.append(
            [
                shape,
                f"{ours.kl:.3f} / {theirs.kl:.3f}",
                f"{ours.recall:.3f} / {theirs.recall:.3f}",
                f"{ours.wholeness:.2f} / {theirs.wholeness:.2f}" if colour.dtype.kind == "i" else "-",
                f"{ours.distance_correlation:.2f} / {theirs.distance_correlation:.2f}",
                " / ".join(f"{np.ptp(Y, axis=0).max():.0f}" for Y in pair.values()),
                "yes" if ours.equals([theirs], theirs) else "no",
            ]
        )
    report.print_table(
        [
            "embedkit / openTSNE",
            "KL",
            "recall@10",
            "wholeness",
            "distance correlation",
            "span",
            "equal quality",
        ],
        table,
    )
    print("Contact sheet:", report.draw(maps, colours, "shapes/sheet.png", columns=8, inches=2.4))


if __name__ == "__main__":
    main()
