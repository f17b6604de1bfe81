"""Every kind of mesh, on simulated devices and on two processes, against one device."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import qdgf_jax
from qdgf_jax.buckets import cache_folder

SETTINGS = {
    "Model.dtype": "float32",
    "Model.dropout": 0.0,
    "Optimizer.learning_rate": 3e-3,
    "Training.score_test": False,
}
MESHES = {
    "data": {},
    "fully sharded": {"Mesh.fully_sharded": True},
    "tensor parallel": {"Mesh.model": 2},
}
# Trains each of the jobs in turn. A job with "stop" interrupts itself at that step.
DRIVER = """
import json, signal, sys
import qdgf_jax
from qdgf_jax.encoding.feed import Feed

batch = Feed.batch
for job in json.loads(sys.argv[1]):
    stop, read = job.pop("stop", None), {}
    def watched(feed, step, places):
        packs = feed.steps[step].packs
        read[step] = [index for place in places if place < len(packs) for index in packs[place]]
        if step == stop:
            signal.raise_signal(signal.SIGTERM)
        return batch(feed, step, places)
    Feed.batch = watched
    try:
        qdgf_jax.train(**job)
    except KeyboardInterrupt:
        pass
    print("READ", json.dumps(sum(read.values(), [])), flush=True)
"""


@pytest.fixture(scope="module")
def job(tiny_t5, demo_spec):
    def make(out, mesh, **extra):
        given = {"spec": str(demo_spec), "out": str(out), "model": str(tiny_t5), "epochs": 1, "max_length": 64}
        return {**given, "bindings": SETTINGS | mesh, **extra}

    return make


def start(jobs, devices, **environment):
    environment = {**os.environ, "JAX_NUM_CPU_DEVICES": str(devices), **environment}
    command = [sys.executable, "-c", DRIVER, json.dumps(jobs)]
    return subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True)


def examples_read(process):
    try:
        output, _ = process.communicate(timeout=900)
    finally:
        process.send_signal(signal.SIGKILL)
    assert process.returncode == 0
    return [json.loads(line.removeprefix("READ")) for line in output.splitlines() if line.startswith("READ")]


def curves(run):
    events = EventAccumulator(str(run / "tensorboard")).Reload()
    return [event.value for name in ("loss", "loss/meat", "dev/selection") for event in events.Scalars(name)]


@pytest.fixture(scope="module")
def single(job, tmp_path_factory):
    return qdgf_jax.train(**job(tmp_path_factory.mktemp("single"), {}))


def test_simulated_meshes_give_one_devices_losses_and_resume_on_each_other(job, single, tmp_path):
    meshes = MESHES | {"both": {"Mesh.fully_sharded": True, "Mesh.model": 2, "Model.rematerialise": True}}
    del meshes["tensor parallel"]
    jobs = [job(tmp_path / name, mesh) for name, mesh in meshes.items()]
    jobs += [job(tmp_path / "moved", meshes["both"], stop=4), job(tmp_path / "moved", meshes["data"], stop=9)]
    examples_read(start(jobs, devices=4))
    assert [path.name for path in (tmp_path / "moved" / "checkpoints").iterdir()] == ["9"]
    qdgf_jax.train(**job(tmp_path / "moved", {"Training.accumulation": 2}))
    for name in (*meshes, "moved"):
        np.testing.assert_allclose(curves(tmp_path / name), curves(single.run.path), rtol=1e-3, err_msg=name)


def test_two_processes_give_one_devices_losses_and_share_out_the_rows(job, single, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    hosts = [{"Mesh.coordinator": address, "Mesh.processes": 2, "Mesh.process": number} for number in range(2)]
    bucket = (tmp_path / "bucket").as_uri()
    processes = [
        start(
            [job(tmp_path / name, mesh | host) for name, mesh in MESHES.items()]
            + [job(bucket, MESHES["fully sharded"] | host, stop=stop) for stop in (4, None)],
            1,
            JAX_COORDINATOR_BIND_ADDRESS=address,
            XDG_CACHE_HOME=str(tmp_path / f"cache{number}"),  # the hosts share the bucket, and no copy of it
            JAX_COMPILATION_CACHE_DIR=str(cache_folder() / "compiled"),
        )
        for number, host in enumerate(hosts)
    ]
    first, second = (dict(zip(MESHES, examples_read(process), strict=False)) for process in processes)
    np.testing.assert_allclose(curves(tmp_path / "bucket"), curves(single.run.path), rtol=1e-3)
    every_row = list(range(len(single.dataset().train)))
    for name in MESHES:
        np.testing.assert_allclose(curves(tmp_path / name), curves(single.run.path), rtol=1e-3, err_msg=name)
        assert len(list((tmp_path / name / "tensorboard").iterdir())) == 1
        # Hosts that share each product also share each row.
        read = first[name] if name == "tensor parallel" else first[name] + second[name]
        assert sorted(read) == every_row and first[name] and second[name]
    shutil.rmtree(tmp_path)
