"""SeqIO, TFDS, T5X and exports: the only place that imports TensorFlow or T5X."""
