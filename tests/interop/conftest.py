import numpy as np
import pytest


@pytest.fixture(scope="session")
def line():
    """An input and the decoder's tokens, for comparing logits."""
    random = np.random.default_rng(0)
    return random.integers(3, 1400, (1, 20)), np.c_[0, random.integers(3, 1400, (1, 6))]


@pytest.fixture(scope="session")
def our_logits(line):
    """For anything that --model takes."""
    import jax

    from qdgf_jax.models.layers import bind
    from qdgf_jax.models.source import ModelSource
    from qdgf_jax.models.t5 import T5
    from qdgf_jax.models.t5_config import T5Config
    from qdgf_jax.models.t5_weights import load_t5

    inputs, said = line
    ones, positions, visible = np.ones_like(said), np.arange(said.size)[None], np.tri(said.size, dtype=bool)[None]

    def logits(config, params):
        network = bind(T5(config), params)
        memory = network.encode(inputs, np.ones_like(inputs))
        return network.decode(memory, tokens=said, segments=ones, positions=positions, visible=visible)[0]

    compiled = jax.jit(logits, static_argnums=0)

    def of(model):
        source = ModelSource(str(model))
        return np.asarray(compiled(T5Config.from_json(source.config), load_t5(source)))

    return of


@pytest.fixture(scope="session")
def chained_spec(demo_spec, tmp_path_factory):
    """The demo with an open main task, and options of which one starts as another does."""
    text = demo_spec.read_text().replace("synthetic_recipes.csv", str(demo_spec.with_name("synthetic_recipes.csv")))
    text = text.replace('"side", "dessert"', '{ label = "side", name = "main side" }, "dessert"')
    path = tmp_path_factory.mktemp("chained") / "spec.toml"
    path.write_text(text + '\n[tasks.kind]\nrole = "main"\ntype = "text"\ncolumn = "dish_type"\n')
    return path


@pytest.fixture(scope="session", params=["shared", "paper"])
def untrained(request, tiny_t5, chained_spec):
    """A classifier whose random weights make every token matter; those weights; some rows; its answers."""
    from qdgf_jax.data.spec import load_spec
    from qdgf_jax.encoding.questions import Questions
    from qdgf_jax.families.classifier import Model
    from qdgf_jax.families.questions.classifier import QuestionsClassifier
    from qdgf_jax.models.source import ModelSource
    from qdgf_jax.sources import open_dataset
    from qdgf_jax.training.sharding import Placement

    dataset, is_shared = open_dataset(load_spec(chained_spec)), request.param == "shared"
    settings = Questions(request.param, chain=("protein", "kind", "course") if is_shared else ())
    model = Model(max_length=32 if is_shared else 64, dtype="float32")
    classifier = QuestionsClassifier(ModelSource(str(tiny_t5)), model, dataset.spec, settings, dataset.train)
    weights, rows = classifier.load_weights(0), dataset.dev.take(range(0, 40, 7))
    placement = Placement.one_device()
    return classifier, weights, rows, classifier.predict(placement.put(classifier.params_of(weights)), rows, placement)
