"""Who reaches which port, by Kubernetes' rules, with the labels that KubeRay 1.7 gives to pods."""

from dataclasses import dataclass

import pytest

from tests.infra.files import RAY_FILES, manifest, objects, pods, serve_config

DASHBOARD, SERVE = 8265, 8000
PORTS = {6379, DASHBOARD, SERVE, 8080, 10001, 10002, 43210, 52365}  # Ray's own, and an ephemeral one
HERE = "elision"
POLICIES = [policy["spec"] for policy in objects("network-policy")]


@dataclass
class Pod:
    labels: dict
    namespace: str = HERE


def ray_pods(name):
    cluster = manifest(name)["metadata"]["name"] + "-x7k2p"
    return {
        group: Pod(
            template["metadata"]["labels"]
            | {"ray.io/cluster": cluster, "ray.io/node-type": "head" if group == "head" else "worker"}
        )
        for group, template in pods(name).items()
    }


def submitter(job):
    return Pod({"ray.io/originated-from-crd": "RayJob", "ray.io/originated-from-cr-name": job})


CLUSTERS = {name: ray_pods(name) for name in RAY_FILES}
OPERATOR = Pod({"app.kubernetes.io/component": "kuberay-operator"}, "ray-system")
PROMETHEUS = Pod({"app.kubernetes.io/name": "prometheus"}, "prometheus-system")
CLIENT = Pod({"elision/client": "true"})


def selects(selector, labels):
    expressions = selector.get("matchExpressions", [])
    assert all(expression["operator"] == "Exists" for expression in expressions)
    present = all(expression["key"] in labels for expression in expressions)
    return present and selector.get("matchLabels", {}).items() <= labels.items()


def admits(peer, pod):
    assert "ipBlock" not in peer
    here = {"matchLabels": {"kubernetes.io/metadata.name": HERE}}
    in_namespace = selects(
        peer.get("namespaceSelector", here), {"kubernetes.io/metadata.name": pod.namespace}
    )
    return in_namespace and selects(peer.get("podSelector", {}), pod.labels)


def open_ports(source, target, policies=POLICIES):
    applying = [policy for policy in policies if selects(policy["podSelector"], target.labels)]
    if not applying:
        return PORTS
    ports = set()
    for policy in applying:
        for rule in policy["ingress"]:
            if not rule.get("from") or any(admits(peer, source) for peer in rule["from"]):
                ports |= {entry["port"] for entry in rule.get("ports", [])} or PORTS
    return ports


@pytest.mark.parametrize(("name", "group"), [(name, group) for name in CLUSTERS for group in CLUSTERS[name]])
def test_who_reaches_a_pod(name, group):
    target = CLUSTERS[name][group]
    for other, members in CLUSTERS.items():
        for source in members.values():
            assert open_ports(source, target) == (PORTS if other == name else set())
    assert open_ports(OPERATOR, target) == ({DASHBOARD} if group == "head" else set())
    own_submitter = submitter(manifest("rayjob")["metadata"]["name"])
    assert open_ports(own_submitter, target) == ({DASHBOARD} if name == "rayjob" else set())
    assert open_ports(CLIENT, target) == {SERVE}
    scraped = selects(manifest("pod-monitor")["spec"]["selector"], target.labels)
    assert open_ports(PROMETHEUS, target) == ({8080} if scraped else set())
    assert scraped == (name == "rayjob")
    strangers = [
        Pod({}),
        Pod(PROMETHEUS.labels),
        submitter("another"),
        Pod(OPERATOR.labels),
        Pod({}, OPERATOR.namespace),
    ]
    for stranger in (*strangers, Pod(CLIENT.labels, "another"), Pod(target.labels, "another")):
        assert open_ports(stranger, target) == set()


def test_other_pods_of_the_namespace_are_left_alone():
    assert open_ports(Pod({}), Pod({"ray.io/node-type": "head"})) == PORTS


def test_a_selector_that_misses_is_noticed():
    policies = [policy["spec"] for policy in objects("network-policy")]
    policies[0]["ingress"][0]["from"][0]["podSelector"]["matchLabels"] = {"ray.io/cluster": "elision-train"}
    job = CLUSTERS["rayjob"]
    assert open_ports(job["learner"], job["head"], policies) == set()


@pytest.mark.parametrize("name", RAY_FILES)
def test_the_open_ports_are_the_heads(name):
    ports = {
        port["name"]: port["containerPort"] for port in pods(name)["head"]["spec"]["containers"][0]["ports"]
    }
    assert (ports["dashboard"], ports["serve"]) == (DASHBOARD, SERVE)


def test_the_gateway_is_on_the_clients_port_which_the_operator_does_not_need():
    assert serve_config()["http_options"]["port"] == SERVE
    assert manifest("rayservice")["spec"]["excludeHeadPodFromServeSvc"]
