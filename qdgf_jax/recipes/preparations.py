"""The steps that a spec can name with `prepare =` under `[data]`."""

from collections.abc import Callable, Mapping

import pyarrow as pa

from qdgf_jax.recipes.oven import prepare_oven_settings

PREPARATIONS: Mapping[str, Callable[[pa.Table], pa.Table]] = {"oven_settings": prepare_oven_settings}
