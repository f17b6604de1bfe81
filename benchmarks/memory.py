"""Memory per device of one training step, from the compiler's analysis: `python -m benchmarks.memory --help`.

No weights are made, so any size can be analysed on simulated devices.
"""

from dataclasses import replace
from typing import Annotated

import jax
import numpy as np
import typer

from qdgf_jax.encoding.packing import collate
from qdgf_jax.encoding.trees import Text, line_of
from qdgf_jax.families.questions.objective import TreeObjective
from qdgf_jax.models.layers import Numerics
from qdgf_jax.models.t5 import OUTPUT, T5
from qdgf_jax.models.t5_config import MT5_SIZES, T5Config
from qdgf_jax.models.t5_weights import parameters
from qdgf_jax.training.optimizer import Optimizer
from qdgf_jax.training.sharding import Mesh, Placement
from qdgf_jax.training.step import Controls, abstract_state, compile_step

ANSWER_TOKENS, SHAPE = 128, (512, 32)


def main(
    sizes: Annotated[list[str], typer.Argument(help=f"Of mT5: {', '.join(MT5_SIZES)}.")],
    devices: int = 1,
    model: Annotated[int, typer.Option(help="Mesh.model")] = 1,
    packs: Annotated[int, typer.Option(help="Of 512 tokens, for each device along the data axis.")] = 4,
    rematerialise: bool = False,
    quick: Annotated[bool, typer.Option(help="Extrapolate from two and four layers.")] = False,
) -> None:
    jax.config.update("jax_num_cpu_devices", devices)
    placement, optimizer = Placement(Mesh(model=model, fully_sharded=True)), Optimizer()
    example = Text(np.ones(1, np.int32)), line_of([1])
    batch = placement.put_batch(
        lambda places: collate([[]] * len(places), SHAPE, example), packs * placement.data_size, 1
    )

    def gigabytes(config: T5Config, layers: int) -> np.ndarray:
        """Of the state, and of the step's scratch memory."""
        config = replace(config, num_layers=layers, num_decoder_layers=layers)
        shapes = {p.name: p.shape for p in parameters(config)} | {OUTPUT: (config.d_model, ANSWER_TOKENS)}
        state = abstract_state({name: jax.ShapeDtypeStruct(x, np.float32) for name, x in shapes.items()}, optimizer)
        network = T5(config, Numerics("bfloat16", 0.1, rematerialise))
        step = compile_step(TreeObjective(network, ("task",)), optimizer, placement, state)
        state = jax.tree.map(lambda x, sharding: x.update(sharding=sharding), state, placement.shardings(state))
        used = step.lower(state, batch, Controls.of(1e-3, optimizer, np.ones(1), 0, 0)).compile().memory_analysis()
        return np.array([used.argument_size_in_bytes, used.temp_size_in_bytes]) / 2**30

    for size in sizes:
        config = MT5_SIZES[size]
        if quick:
            two, four = gigabytes(config, 2), gigabytes(config, 4)
            kept, scratch = two + (four - two) / 2 * (config.num_layers - 2)
        else:
            kept, scratch = gigabytes(config, config.num_layers)
        print(f"| {size} | {devices} | {model} | {rematerialise} | {kept:.1f} | {scratch:.1f} |", flush=True)


if __name__ == "__main__":
    typer.run(main)
