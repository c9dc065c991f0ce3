"""A run on a cluster that Ray's own autoscaler grows and shrinks, with processes as its nodes."""

import json

from tests.recovery.cluster import Cluster
from tests.recovery.watch import Watch

NODES = "print(sum(node['Alive'] for node in ray.nodes()))"
CONFIG = {
    "cluster_name": "test",
    "provider": {
        "type": "external",
        "module": "ray.autoscaler._private.fake_multi_node.node_provider.FakeMultiNodeProvider",
        "use_node_id_as_ip": True,
        "disable_node_updaters": True,
        "disable_launch_config_check": True,
    },
    "max_workers": 4,
    "idle_timeout_minutes": 0.1,
    "head_node_type": "ray.head.default",
    "available_node_types": {
        "ray.head.default": {"resources": {"CPU": 2, "host": 1}, "node_config": {}, "max_workers": 0},
        "hosts": {
            "resources": {"CPU": 1, "host": 1, "object_store_memory": 10**8},
            "node_config": {},
            "max_workers": 4,
        },
    },
    "auth": {},
    "docker": {},
    "file_mounts": {},
    "cluster_synced_files": [],
    **{
        f"{kind}_commands": []
        for kind in (
            "initialization",
            "setup",
            "head_setup",
            "worker_setup",
            "head_start_ray",
            "worker_start_ray",
        )
    },
}


def test_nodes_are_added_under_load_and_removed_after_it(train, tmp_path):
    (slow := tmp_path / "slow").touch()
    keys = [
        "run.steps=100000",
        "run.keep_weights=1",
        "run.checkpoint_every=100000",
        "run.scale_seconds=3",
        "env.resources.host=1",
    ]
    keys += ["env.max_hosts=3"]
    keys += [f"env.options={json.dumps({'delay': 1, 'slow_while': str(slow)})}"]
    run = Watch(tmp_path / "run")
    head_id = "fffffffffffffffffffffffffffffffffffffffffffffffffff00000"  # what the provider calls its head
    with Cluster(
        RAY_FAKE_CLUSTER="1",
        RAY_enable_autoscaler_v2="1",
        RAY_CLOUD_INSTANCE_ID=head_id,
        RAY_OVERRIDE_NODE_ID_FOR_TESTING=head_id,
        AUTOSCALER_UPDATE_INTERVAL_S="1",
    ) as cluster:
        provider = CONFIG["provider"] | {"gcs_address": cluster.address}
        (file := tmp_path / "cluster.json").write_text(json.dumps(CONFIG | {"provider": provider}))
        cluster.start_head(f"--autoscaling-config={file}", f"--resources={json.dumps({'host': 1})}")
        with cluster.elision(*train, *keys) as command:
            command.until(lambda: len(run.events("started", "host")) == 3)
            assert int(cluster.python(NODES)) == 3
            slow.unlink()
            command.until(lambda: len(run.events("ended", "host")) == 2)
            command.until(lambda: int(cluster.python(NODES)) < 3, every=2)
            run.more_steps(command, 3)
            command.process.terminate()
            command.finish(130)
    assert [event["size"] for event in run.events("scaled", "host")] == [2, 3, 2, 1]
    assert run.events("lost") == []
    assert f"Saved step {run.step()}\n" in command.stderr
    books = run.books()
    assert (books["trained"], books["dropped"], books["running"]) == (8 * run.step(), {}, False)
