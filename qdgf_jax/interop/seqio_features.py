"""From a SeqIO task's features to a model's, and from those to the batches that the objective reads."""

from collections.abc import Mapping
from typing import Any, ClassVar

import jax.numpy as jnp

from qdgf_jax.encoding.packing import Batch, Packed
from qdgf_jax.encoding.trees import Text, Tree
from qdgf_jax.interop.stack import seqio, tf

_Feature = seqio.FeatureConverter.FeatureSpec
_TEXT = "encoder_input_tokens"
# SeqIO keeps names that end in "_positions" for its own features.
_TREE = tuple(f"decoder_{field}_of_tree" for field in Tree._fields)
_SEGMENTS = {"encoder_segment_ids": _TEXT, "decoder_segment_ids": _TREE[0]}


class SharedFeatureConverter(seqio.FeatureConverter):
    """For the shared layout, whose `targets` are a tree: one row for each node, one column for each field of `Tree`."""

    TASK_FEATURES: ClassVar = {"inputs": _Feature(tf.int32), "targets": _Feature(tf.int32, rank=2)}
    MODEL_FEATURES: ClassVar = dict.fromkeys((_TEXT, *_TREE, *_SEGMENTS), _Feature(tf.int32))
    PACKING_FEATURE_DTYPES: ClassVar[dict] = {}

    def _convert_features(self, ds: Any, task_feature_lengths: Mapping[str, int]) -> Any:
        lengths = self.get_model_feature_lengths(task_feature_lengths)
        streams = {name: lengths[name] for name in (_TEXT, *_TREE)}

        # SeqIO's packing takes every zero for padding, so values travel one higher.
        def raised(example: Mapping[str, Any]) -> dict[str, Any]:
            columns = tf.unstack(example["targets"] + 1, len(_TREE), axis=1)
            return {_TEXT: example["inputs"] + 1, **dict(zip(_TREE, columns, strict=True))}

        def lowered(example: Mapping[str, Any]) -> dict[str, Any]:
            segments = {
                name: example[f"{stream}_segment_ids"] if self.pack else tf.sign(example[stream])
                for name, stream in _SEGMENTS.items()
            }
            return {name: tf.maximum(example[name] - 1, 0) for name in streams} | segments

        return self._pack_or_pad(ds.map(raised), streams).map(lowered)

    def get_model_feature_lengths(self, task_feature_lengths: Mapping[str, int]) -> dict[str, int]:
        return {
            name: task_feature_lengths["inputs" if name.startswith("encoder") else "targets"]
            for name in self.MODEL_FEATURES
        }


def as_batch(features: Mapping[str, Any]) -> Batch:
    """A batch from `SharedFeatureConverter` or from `seqio.EncDecFeatureConverter`, packed or not."""
    tokens = features[_TEXT]
    text = Packed(Text(tokens), features.get("encoder_segment_ids", jnp.sign(tokens)))
    if _TREE[0] in features:
        return text, Packed(Tree(*(features[name] for name in _TREE)), features["decoder_segment_ids"])

    targets, is_scored = features["decoder_target_tokens"], features["decoder_loss_weights"]
    segments = features.get("decoder_segment_ids", jnp.sign(targets))
    positions = features.get("decoder_positions", jnp.broadcast_to(jnp.arange(targets.shape[1]), targets.shape))
    sizes = jnp.triu(segments[:, :, None] == segments[:, None, :]).sum(axis=-1)
    line = Tree(features["decoder_input_tokens"], positions, sizes, is_scored, targets, 0 * targets, is_scored)
    return text, Packed(line, segments)
