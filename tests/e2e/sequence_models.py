"""Small models of sequences, and data for them."""

import numpy as np

TEXT = """
[models.text]
task = "classify"
backend = "cpu"
text = "note"
label = "mood"
classes = ["bad", "good"]
blend = false
network = { hidden = 8, layers = 2, bidirectional = true, dense = [6], vocabulary = 40, embedding = 5 }
"""

IDS = """
[models.ids]
task = "classify"
backend = "cpu"
tokens = "ids"
padding = 0
label = "kind"
classes = ["a", "b", "c"]
blend = false
network = { hidden = 8, bidirectional = true, pooling = "last", vocabulary = 40, embedding = 5 }
training = { learning_rate = 0.02 }
"""

WINDOW = """
[models.window]
task = "regress"
backend = "cpu"
sample = "sequence"
inputs = ["meter", "flow"]
label = ["next", "wear"]
network = { hidden = 8, dense = [6, 5] }
training = { learning_rate = 0.02 }
"""

NEXT = """
[models.next]
task = "next_token"
backend = "cpu"
text = "line"
context = 3
network = { hidden = 8, vocabulary = 40, embedding = 5 }
training = { learning_rate = 0.02 }
"""

EVENTS = """
[models.events]
task = "next_token"
backend = "cpu"
categories = ["event"]
top_k = 2
network = { hidden = 8, vocabulary = 40, embedding = 5 }
"""

STEP = """
[models.step]
task = "regress"
backend = "cpu"
inputs = ["meter", "flow"]
label = "next"
network = { hidden = 8, layers = 2 }
"""

WORDS = ["pump", "valve", "runs", "leaks", "hot", "cold", "näher"]


def notes(count, seed=0):
    random = np.random.default_rng(seed)
    texts = [" ".join(random.choice(WORDS, random.integers(1, 7))) for _ in range(count)]
    return texts, [int("leaks" not in text) for text in texts]


def ids(count, seed=0):
    random = np.random.default_rng(seed)
    lists = [random.integers(1, 10, random.integers(1, 7)).tolist() for _ in range(count)]
    return lists, [each[-1] % 3 for each in lists]


def windows(count, seed=0, steps=6):
    """The meter has more digits than a float."""
    x = np.random.default_rng(seed).standard_normal((count, steps, 2)) * [0.5, 3] + [90_000_000, 12]
    return x, np.stack([x[:, -1, 0] + 1, x[:, :, 1].mean(axis=1)], axis=1)
