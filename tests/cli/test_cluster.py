"""The main job on a real Dask cluster of worker processes, on loopback."""

import os
import signal
import threading
import time

import numpy as np
import pytest
from distributed import Client, LocalCluster, get_task_stream

from featurekit.tables import read_csv

pytestmark = pytest.mark.slow

JOB = "evaluate --backbones dcnn,texture --epochs 2 --folds 3 --no-controls --no-images --no-cache"


@pytest.fixture
def client(request):
    with (
        LocalCluster(
            n_workers=getattr(request, "param", 2),
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
        ) as c,
        Client(c, set_as_default=False) as client,
    ):
        yield client


def kill_a_busy_worker(client, killed, finished):
    pids = client.run(os.getpid)
    while not finished.is_set():
        for worker, tasks in client.processing().items():
            if tasks:
                os.kill(pids[worker], signal.SIGKILL)
                killed.append(worker)
                return
        time.sleep(0.05)


@pytest.mark.parametrize("client", [1], indirect=True)
def test_one_worker_of_one_thread_extracts_and_runs_the_folds(run, scans, client):
    job = "evaluate --backbones texture --folds 2 --no-controls --no-images --no-cache"
    with get_task_stream(client) as stream:
        run(job, scans, f"--scheduler {client.scheduler.address}")
    tasks = " ".join(str(task["key"]) for task in stream.data)
    assert "_run_shard" in tasks and "_run_split" in tasks


def test_a_cluster_that_loses_a_worker_gives_the_local_result(run, scans, client):
    killed, finished = [], threading.Event()
    killer = threading.Thread(target=kill_a_busy_worker, args=(client, killed, finished))
    killer.start()
    try:
        run(JOB, scans, f"--out cluster --scheduler {client.scheduler.address}")
    finally:
        finished.set()
        killer.join()
    assert killed
    run(JOB, scans, "--out local")
    cluster, local = (read_csv(f"{folder}/predictions.csv") for folder in ("cluster", "local"))
    assert cluster.predicted.equals(local.predicted)
    np.testing.assert_allclose(
        *(x.filter(like="score_").astype(float) for x in (cluster, local)), atol=1e-4
    )
