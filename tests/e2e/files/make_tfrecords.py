"""Writes the files of tfrecords/ with TensorFlow, which the tests do without: .venv-bench/bin/python THIS."""

from pathlib import Path

import numpy as np
import tensorflow as tf

FOLDER = Path(__file__).parent / "tfrecords"


def feature(value):
    if isinstance(value, tf.Tensor):
        value = [tf.io.serialize_tensor(value).numpy()]
    values = value if isinstance(value, list) else [value]
    if values and isinstance(values[0], str | bytes):
        encoded = [each.encode() if isinstance(each, str) else each for each in values]
        return tf.train.Feature(bytes_list=tf.train.BytesList(value=encoded))
    if values and isinstance(values[0], int):
        return tf.train.Feature(int64_list=tf.train.Int64List(value=values))
    return tf.train.Feature(float_list=tf.train.FloatList(value=values))


def example(**values):
    return tf.train.Example(features=tf.train.Features(feature={name: feature(each) for name, each in values.items()}))


def write(name, records, compression=None):
    with tf.io.TFRecordWriter(str(FOLDER / name), compression) as writer:
        for record in records:
            writer.write(record if isinstance(record, bytes) else record.SerializeToString(deterministic=True))


def step(i):
    """Row `i` of test_tfrecord.py's table."""
    readings = {"a": i / 4, "b": -i, "pair": [i / 4, float(-i)]}
    labels = {"name": ["ok", "leak"][i % 2], "index": i % 2, "hot": [1 - i % 2, i % 2]}
    return example(
        dev=f"pümp{i % 3}", n=2**60 + i, ts=1700000000123456789 + i * 10**9, mode=i % 4, **readings, **labels
    )


def sequence(i):
    window = np.arange(2 * (i + 1), dtype=np.float32).reshape(-1, 2) + i
    tensors = {kind: tf.constant(window.astype(kind)) for kind in ("float32", "float64", "int32", "int64")}
    columns = {"a": window[:, 0].tolist(), "b": window[:, 1].tolist()}
    words = ["door", "öffnet", "again"][: i + 1]
    texts = {"note": " ".join(words), "words": words, "latin": " ".join(words).encode("latin1")}
    return example(flat=window.ravel().tolist(), ids=[300, 7, 0][: i + 1], y=i / 2, **tensors, **columns, **texts)


FOLDER.mkdir(exist_ok=True)
write("steps.tfrecord", map(step, range(12)))
write("steps.tfrecord-00000-of-00003", map(step, range(5)))
write("steps.tfrecord-00001-of-00003", [])
write("steps.tfrecord-00002-of-00003", map(step, range(5, 12)), "GZIP")
write("zlib.tfrecord", [step(0)], "ZLIB")
write("sequences.tfrecords", map(sequence, range(3)))
lists = tf.train.FeatureLists(feature_list={"x": tf.train.FeatureList(feature=[feature([1.0, 2.0])])})
write(
    "odd.tfrecord",
    [
        example(y=0),
        example(x=[1.0, 2.0, 3.0], y=0),
        example(x=tf.zeros([2, 3]), y=0),
        example(x=np.ones(2, np.float32).tobytes(), y=0),
        example(x=tf.zeros([1, 2], tf.float16), y=0),
        example(x=[1.0, 2.0], y=2),
        example(x=[1.0, 2.0], y=[1, 1]),
        b"plain text",
        tf.train.SequenceExample(feature_lists=lists),
        example(x=[float("nan"), -999.9, float("inf"), 4.0], y=-1),
    ],
)
