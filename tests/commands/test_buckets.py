"""Data and runs behind URLs. `file://` takes the same way through fsspec as `gs://` and `s3://`."""

import json
import shutil

import pytest
from filelock import FileLock

import qdgf_jax
from qdgf_jax import UserError, buckets
from qdgf_jax.training.optimizer import Optimizer

ROWS = [{"title": "Tomato soup", "instructions": "Simmer."}]


@pytest.fixture
def bucket(tmp_path, monkeypatch):
    monkeypatch.setattr(buckets, "_copies", lambda: tmp_path / "copies")
    (tmp_path / "bucket").mkdir()
    return tmp_path / "bucket"


def another_machine(bucket):
    shutil.rmtree(bucket.with_name("copies"))


def test_a_run_in_a_bucket_resumes_on_another_machine_and_equals_a_local_one(
    bucket, trained, demo_spec, qdgf, monkeypatch
):
    shutil.copytree(demo_spec.parent, bucket / "data")
    url, rate = bucket.as_uri(), Optimizer.rate
    settings = trained.settings.bindings() | {"Training.checkpoint_seconds": 0.3}

    def dying(self, step, *rest):
        if step > 20 and any(bucket.glob("run/checkpoints/*/whole")):
            raise SystemExit
        return rate(self, step, *rest)

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(Optimizer, "rate", dying)
        qdgf_jax.train(f"{url}/data/recipes.toml", f"{url}/run", bindings=settings)
    (bucket / "run/checkpoints/9999/state").mkdir(parents=True)  # as an upload that was cut off
    (bucket / "run/checkpoints/9999/state/_METADATA").write_text("{")
    another_machine(bucket)
    assert qdgf_jax.train(f"{url}/data/recipes.toml", f"{url}/run", bindings=settings).predict(ROWS) == (
        expected := trained.predict(ROWS)
    )
    assert len({file.parent for file in bucket.glob("run/checkpoints/*/*") if file.is_file()}) == 1
    assert qdgf_jax.load(bucket / "run").predict(ROWS) == expected
    assert "copies" not in (bucket / "run/run.json").read_text()

    another_machine(bucket)
    assert qdgf("predict", f"{url}/run", f"{url}/data/new.jsonl", "--out", f"{url}/out/new.jsonl")[0] == 0
    assert (bucket / "out/new.jsonl").read_text() and not any(bucket.with_name("copies").rglob("checkpoints"))
    assert json.loads(qdgf("evaluate", f"{url}/run", "--json")[1])["tasks"]["course"]["accuracy"] > 0
    assert qdgf("export", f"{url}/run", "--format", "hf", "--out", f"{url}/export")[0] == 0
    assert (bucket / "export/model.safetensors").is_file()
    table = f"{url}/data/synthetic_recipes.csv"
    assert "overwrite" in qdgf("predict", f"{url}/run", f"{url}/data/new.jsonl", "--out", table)[2]
    assert qdgf("init", table, "--text", "title", "--main", "course", "--out", f"{url}/spec.toml")[0] == 0
    assert table in (bucket / "spec.toml").read_text()


def test_a_copy_follows_its_bucket(bucket):
    (bucket / "a.txt").write_text("old")
    (bucket / "b.txt").write_text("soon gone")
    copy = buckets.fetched(bucket.as_uri())
    (bucket / "a.txt").write_text("newer")
    (bucket / "b.txt").unlink()
    assert {file.name: file.read_text() for file in buckets.fetched(copy).iterdir()} == {"a.txt": "newer"}


@pytest.mark.parametrize("held", [".", ".selection"])
def test_a_reader_leaves_a_copy_alone_while_it_is_written(bucket, held):
    copy = buckets.local_path(bucket.as_uri())
    with FileLock(copy / held / buckets.LOCK):
        (copy / "unpublished").write_text("work")
        assert (buckets.fetched(copy) / "unpublished").exists()


def test_a_cleaned_cache_deletes_nothing_in_the_bucket(bucket):
    (bucket / "weights").write_text("precious")
    copy = buckets.fetched(bucket.as_uri())
    with FileLock(copy / buckets.LOCK):
        (copy / "weights").unlink()
        buckets.publish(copy)
    assert (bucket / "weights").read_text() == "precious"


def test_a_finished_local_run_is_taken_up_by_its_url(bucket, trained, demo_spec, qdgf):
    run = shutil.copytree(trained.run.path, bucket / "my run")
    (run / "results.json").unlink()
    manifest = json.loads((run / "run.json").read_text())
    del manifest["settings"]["Training.main_only_tail"]  # as if the setting came later
    (run / "run.json").write_text(json.dumps(manifest))
    steps = sorted(run.glob("checkpoints/*"))
    qdgf_jax.train(demo_spec, run.as_uri(), bindings=trained.settings.bindings())
    assert sorted(run.glob("checkpoints/*")) == steps and (run / "results.json").exists()
    assert (run / "model/weights.safetensors").read_bytes() == (
        trained.run.path / "model/weights.safetensors"
    ).read_bytes()

    new = shutil.copy(demo_spec.with_name("new.jsonl"), bucket / "new.jsonl")
    assert qdgf("predict", run.as_uri(), new, "--out", f"{run.as_uri()}/labelled.csv")[0] == 0
    assert (run / "labelled.csv").exists()
    assert "overwrite" in qdgf("predict", run, new, "--out", new.as_uri())[2]
    with pytest.raises(UserError, match="is not a run"):
        qdgf_jax.train(demo_spec, bucket.as_uri(), bindings=trained.settings.bindings())


def test_a_missing_file_is_named_by_its_url(bucket, qdgf):
    status, _, message = qdgf("check", f"{bucket.as_uri()}/spec.toml")
    assert status == 2 and f"{bucket.as_uri()}/spec.toml" in message


def test_a_url_cannot_lead_out_of_the_copies(bucket):
    assert buckets.local_path("gs://name/../../../../etc") == bucket.with_name("copies") / "gs/etc"
    with pytest.raises(UserError, match="not with https://"):
        buckets.local_path("https://example.org/table.csv")
