"""Real text embeddings, whose intrinsic dimension is far higher than that of images."""

from pathlib import Path

import numpy as np

from .datasets import Labelled, cached

WORDNET = Path("/usr/share/wordnet")  # Debian's wordnet-base
MODEL = "Xenova/all-MiniLM-L6-v2"
ROWS = 70_000
BATCH = 64


def glosses(data: Path | None = None, n: int = ROWS) -> Labelled:
    """`n` WordNet definitions as 384 numbers each, and the lexicographer file that each belongs to."""
    return (
        cached(f"glosses_{n}_384", lambda: _embedded(_definitions(data, n)[0])),
        cached(f"glosses_{n}_labels", lambda: _definitions(data, n)[1]),
    )


def _definitions(data: Path | None, n: int) -> tuple[list[str], np.ndarray]:
    folder = data / "wordnet" if data and (data / "wordnet").exists() else WORDNET
    files = (folder / f"data.{part}" for part in ("noun", "verb", "adj", "adv"))
    lines = [line for file in files for line in file.read_text().splitlines() if not line.startswith(" ")]
    lines = [lines[row] for row in np.random.default_rng(0).permutation(len(lines))[:n]]
    texts = [line.partition("|")[2].partition('; "')[0].strip() for line in lines]
    return texts, np.array([int(line.split()[1]) for line in lines])


def _embedded(texts: list[str]) -> np.ndarray:
    from huggingface_hub import hf_hub_download
    from onnxruntime import InferenceSession
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
    tokenizer.padding = None
    session = InferenceSession(hf_hub_download(MODEL, "onnx/model.onnx"))
    tokens = [encoding.ids for encoding in tokenizer.compile().encode_batch(texts)]
    lengths, vectors = np.array([len(ids) for ids in tokens]), np.empty((len(texts), 384), np.float32)
    for length in np.unique(lengths):  # equally long texts need no padding
        rows = np.flatnonzero(lengths == length)
        for batch in np.array_split(rows, 1 + len(rows) // BATCH):
            ids = np.array([tokens[row] for row in batch])
            inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids}
            vectors[batch] = session.run(None, inputs)[0].mean(axis=1)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
