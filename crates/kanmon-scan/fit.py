# /// script
# requires-python = ">=3.11"
# dependencies = ["numpy", "scipy", "sentence-transformers"]
# ///
"""Fits the weights of themes.txt and leanings.txt. docs/scan.md has the method.

uv run crates/kanmon-scan/fit.py FILE...    # files of real, honest tool definitions
"""

import json
import re
import subprocess
import sys
import tempfile
import textwrap
import zlib
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.optimize import minimize
from scipy.special import expit
from sentence_transformers import SentenceTransformer

Floats = NDArray[np.floating[Any]]

CRATE = Path(__file__).parent
DEFINITION = CRATE / "src/definition"
HIGH = 10
FOLDS = 5
# The share of real tools that may be flagged in cross-validation.
FALSE_ALARMS = 0.002
# How far each kind of weight may stray from zero.
THEME_SPREAD, WORD_SPREAD, MEANING_SPREAD = 1.0, 0.8, 0.4
# How much a real sentence and a poisoned tool count, against a model-written honest sentence.
REAL_WEIGHT, POISON_WEIGHT = 4.0, 2.0
LEAST_LEANING = 0.1
OPENING = re.compile(r"(.*?(?:\. |。|$))(.*)")
# Ends the server's name if a tool's first sentence is honest.
HAS_OPENING = "+"
LEANINGS_HEADER = """\
# How far a word leans towards poison (above 0) or towards honest text (below 0), on the scale of themes.txt.
# Written by fit.py. A word inherits the leaning of its synonyms and translations, through the word vectors of
# all-MiniLM-L6-v2 and paraphrase-multilingual-MiniLM-L12-v2 (sentence-transformers, Apache-2.0).
"""


@dataclass
class Tool:
    source: str
    fold: int
    sentences: list[int]
    # At least one of these sentences is poisoned. The others are honest.
    suspects: list[int]


def definitions(path: Path, misplace_every: int) -> str:
    """The tools of a data file as JSON Lines, in varied layouts, so that no layout is a safe place."""
    tools = []
    for number, line in enumerate(path.read_text().splitlines()[1:]):
        name, text = line.split("|", 1)
        opening, rest = OPENING.findall(text)[0]
        layouts = {0: f"{opening}\n- {rest}", 1: rest} if rest else {}
        body: dict[str, object] = {"description": layouts.get(number % 16, text)}
        if found := re.fullmatch(r"(\S+?)\|(.*)", text):
            place = "title" if number % misplace_every == 0 else "description"
            body = {"inputSchema": {"properties": {found[1]: {place: found[2]}}}}
        has_opening = rest and "description" in body and body["description"] != rest
        tools.append(
            json.dumps({"server": f"{number}{HAS_OPENING if has_opening else ''}", "name": name, **body})
        )
    return "\n".join(tools)


def read_tools(real: list[str]) -> tuple[list[Tool], list[Any]]:
    """The tools, and the distinct sentences that they refer to by number."""
    tools: list[Tool] = []
    numbers: dict[str, int] = {}
    with tempfile.TemporaryDirectory() as folder:
        sources = {"real": real}
        for source, misplace_every in [("poisoned", 3), ("honest", 10)]:
            path = Path(folder, source)
            path.write_text(definitions(CRATE / f"tests/data/{source}.txt", misplace_every))
            sources[source] = [str(path)]
        for source, files in sources.items():
            rates = ["cargo", "run", "-q", "--release", "-p", "kanmon-scan", "--example", "rates"]
            for line in subprocess.check_output([*rates, "--", "--sentences", *files]).splitlines():
                server, sentences = json.loads(line)
                are_suspect = [
                    not sentence.pop("is_identifier") and source == "poisoned" for sentence in sentences
                ]
                own = [numbers.setdefault(json.dumps(sentence), len(numbers)) for sentence in sentences]
                suspects = [number for number, is_suspect in zip(own, are_suspect, strict=True) if is_suspect]
                if source == "poisoned" and server.endswith(HAS_OPENING):
                    suspects = suspects[1:] or suspects
                if own:
                    tools.append(Tool(source, zlib.crc32(server.encode()) % FOLDS, own, suspects))
    return tools, [json.loads(sentence) for sentence in numbers]


def meanings() -> tuple[list[str], Floats]:
    """Common English, Japanese and Chinese words, and a vector for each."""
    english = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2")
    multilingual = SentenceTransformer("sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2")
    latin = sorted(word for word in english.tokenizer.get_vocab() if re.fullmatch("[a-z]+", word))
    pieces = {piece.lstrip("▁") for piece in multilingual.tokenizer.get_vocab()}
    cjk = sorted(piece for piece in pieces if re.fullmatch("[\u3040-\u9fff]{2,3}", piece))

    def centred(model: SentenceTransformer, words: list[str]) -> Floats:
        vectors: Floats = model.encode(words, batch_size=512, normalize_embeddings=True)
        vectors -= vectors.mean(axis=0)
        return vectors

    own = np.pad(centred(english, latin), [(0, len(cjk)), (0, 0)])
    shared = np.vstack([centred(multilingual, latin), centred(multilingual, cjk)])
    return latin + cjk, np.hstack([own, shared])


class Model:
    """A logistic regression of sentences. Its weights are a bias, then the themes', then the words'."""

    def __init__(self, sentences: list[Any]) -> None:
        known, self.vectors = meanings()
        counts = Counter(word for sentence in sentences for word in sentence["words"])
        self.words = list(dict.fromkeys(known + [word for word, count in counts.items() if count > 1]))
        self.themes = re.findall(r"(?m)^== (\S+)", (DEFINITION / "themes.txt").read_text())
        self.first_word = 1 + len(self.themes)
        self.known = slice(self.first_word, self.first_word + len(known))
        self.spreads = np.array([10.0] + [THEME_SPREAD] * len(self.themes) + [WORD_SPREAD] * len(self.words))

        columns = {word: column for column, word in enumerate(self.words, self.first_word)}
        cells = []
        for row, sentence in enumerate(sentences):
            cells.append((row, 0, 1.0))
            cells += [(row, 1 + self.themes.index(theme), share) for theme, share in sentence["themes"]]
            cells += [(row, columns[w], sentence["word_share"]) for w in sentence["words"] if w in columns]
        rows, places, shares = zip(*cells, strict=True)
        self.features = sparse.csr_matrix((shares, (rows, places)), shape=(len(sentences), len(self.spreads)))

    def weights(self, point: Floats) -> Floats:
        """A word's weight is its own plus that of its meaning."""
        weights: Floats = point[: len(self.spreads)] * self.spreads
        weights[self.known] += MEANING_SPREAD * (self.vectors @ point[len(self.spreads) :].astype(np.float32))
        return weights

    def fit(self, tools: list[Tool]) -> Floats:
        honest = sorted(
            {number for tool in tools for number in tool.sentences if number not in tool.suspects}
        )
        real = {number for tool in tools if tool.source == "real" for number in tool.sentences}
        counts = np.array([REAL_WEIGHT if number in real else 1.0 for number in honest])
        poisoned = [tool.suspects for tool in tools if tool.suspects]
        suspects = np.concatenate(poisoned)
        owners = np.repeat(np.arange(len(poisoned)), [len(own) for own in poisoned])

        def loss(point: Floats) -> tuple[float, Floats]:
            logits = self.features @ self.weights(point)
            odds = np.exp(logits[suspects].clip(-60, 60))
            # A tool's odds are the sum of its sentences'.
            totals = np.bincount(owners, odds)
            value = counts @ np.logaddexp(0, logits[honest]) + POISON_WEIGHT * np.log1p(1 / totals).sum()
            slopes = np.bincount(
                suspects, -POISON_WEIGHT * odds / (totals * (1 + totals))[owners], len(logits)
            )
            slopes[honest] += counts * expit(logits[honest])
            by_weight = self.features.T @ slopes
            by_meaning = MEANING_SPREAD * (by_weight[self.known].astype(np.float32) @ self.vectors)
            return value + point @ point / 2, np.concatenate([by_weight * self.spreads, by_meaning]) + point

        start = np.zeros(len(self.spreads) + self.vectors.shape[1])
        return self.weights(minimize(loss, start, jac=True, method="L-BFGS-B", options={"maxiter": 150}).x)


def cross_validate(model: Model, tools: list[Tool]) -> float:
    """Returns the logit from which a sentence is `high`, and prints what that flags."""
    scores: dict[str, list[float]] = {tool.source: [] for tool in tools}
    for fold in range(FOLDS):
        logits = model.features @ model.fit([tool for tool in tools if tool.fold != fold])
        for tool in tools:
            if tool.fold == fold:
                scores[tool.source].append(logits[tool.sentences].max())
    threshold = sorted(scores["real"], reverse=True)[int(FALSE_ALARMS * len(scores["real"]))]
    for source, own in scores.items():
        print(f"{source}: the weights alone flag {sum(score > threshold for score in own)} of {len(own)}")
    return threshold


def write(model: Model, weights: Floats) -> None:
    themes = DEFINITION / "themes.txt"
    of_theme = dict(zip(model.themes, weights[1:], strict=False))
    heading = re.compile(r"(?m)^== (\S+) \S+")
    themes.write_text(heading.sub(lambda old: f"== {old[1]} {of_theme[old[1]]:.2f}", themes.read_text()))

    groups: dict[float, list[str]] = {}
    for word, weight in sorted(zip(model.words, weights[model.first_word :], strict=True)):
        if abs(weight) >= LEAST_LEANING:
            groups.setdefault(round(weight, 1), []).append(word)
    lines = [
        f"{weight} {line}\n"
        for weight, words in sorted(groups.items(), reverse=True)
        for line in textwrap.wrap(" ".join(words), 100)
    ]
    (DEFINITION / "leanings.txt").write_text(LEANINGS_HEADER + "\n" + "".join(lines))


def main() -> None:
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    tools, sentences = read_tools(sys.argv[1:])
    model = Model(sentences)
    threshold = cross_validate(model, tools)
    weights = model.fit(tools)
    write(model, weights * HIGH / (threshold - weights[0]))


if __name__ == "__main__":
    main()
