"""The deployment files agree with Elision's config and with each other."""

import pkgutil
import re
import shlex
import tomllib
from collections import Counter

import pytest
from ray._private import ray_constants
from ray.autoscaler._private.kuberay.autoscaling_config import _derive_autoscaling_config_from_ray_cr

from elision.rollout.errors import UsageError
from elision.services.config.load import load
from elision.services.listening import TOKEN_VARIABLE
from tests.infra.files import INFRA, RAY_FILES, ROOT, launcher, manifest, pods, ray_cluster, serve_config

DRAIN = "RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S"
HOMES = {"learner": "learner", "generator": "generator", "env": "environment", "rollout": "environment"}


def config_of(name, *more):
    if name == "rayservice":
        (application,) = serve_config()["applications"]
        return load(application["args"].get("recipe"), [*application["args"]["overrides"], *more])
    if name == "rayjob":
        command = manifest(name)["spec"]["entrypoint"]
    else:
        in_comment = re.search(r"elision train [^']+", (INFRA / "cluster.yaml").read_text())[0]
        command = in_comment.replace("\\\n#", "")
    program, verb, recipe, *overrides = shlex.split(command)
    assert (program, verb) == ("elision", "train")
    return load(recipe, [*overrides, *more])


def node_types(name):
    """Each group as Ray's autoscaler sees it."""
    if name == "launcher":
        config = launcher()
    else:
        metadata = {"name": name, "namespace": "default"}
        config = _derive_autoscaling_config_from_ray_cr({"metadata": metadata, "spec": ray_cluster(name)})
    types = config["available_node_types"]
    head = types.pop(config["head_node_type"])
    assert sum(group["max_workers"] for group in types.values()) <= config["max_workers"]
    return {"head": head | {"min_workers": 1, "max_workers": 1}} | types


def roles(config, serving):
    """For each role, what a replica takes, and the fewest and most replicas."""

    def role(section, fewest, most, gpus=0):
        needs = {"CPU": config.ray.role_cpus, "GPU": gpus} | section.resources
        return +Counter(needs), fewest, most or fewest

    generator, learner, env, rollout = config.generator, config.learner, config.env, config.rollout
    generators = {"generator": role(generator, generator.replicas, generator.max_replicas, generator.gpus)}
    if serving:
        return generators
    return generators | {
        "learner": role(learner, learner.ranks, None, learner.gpus),
        "env": role(env, env.hosts, env.max_hosts, env.gpus),
        "rollout": role(rollout, rollout.workers, rollout.max_workers),
        "buffer": role(config.buffer, 1, None),
    }


def check_room(name, *more):
    types = node_types(name)
    fewest, most = Counter(), Counter()
    for role, (needs, low, high) in roles(config_of(name, *more), name == "rayservice").items():
        home = HOMES.get(role, "head")
        fitting = [group for group in types if needs <= Counter(types[group]["resources"])]
        assert fitting == [home], f"{role} fits on {fitting}"
        for resource, amount in needs.items():
            fewest[home, resource] += low * amount
            most[home, resource] += high * amount
    for bound, demand in (("min_workers", fewest), ("max_workers", most)):
        for (group, resource), amount in demand.items():
            offered = types[group][bound] * types[group]["resources"][resource]
            assert amount <= offered, f"{group} has too little {resource} at {bound}"


@pytest.mark.parametrize("name", [*RAY_FILES, "launcher"])
def test_each_role_fits_only_its_own_group_which_can_hold_all_replicas(name):
    check_room(name)


@pytest.mark.parametrize("name", ["rayjob", "launcher"])
@pytest.mark.parametrize(
    ("override", "error", "message"),
    [
        ("generator.max_replicas=17", AssertionError, "generator has too little"),
        ("rollout.max_workers=9", AssertionError, "environment has too little"),
        ("learner.resources.a100=1", AssertionError, r"learner fits on \[\]"),
        ("generator.max_replica=8", UsageError, "generator.max_replica"),
    ],
)
def test_a_command_that_does_not_fit_is_noticed(name, override, error, message):
    with pytest.raises(error, match=message):
        check_room(name, override)


def test_the_gateway_group_holds_every_replica_and_the_head_none():
    config, types = config_of("rayservice"), node_types("rayservice")
    per_pod = types["gateway"]["resources"]["CPU"] // config.ray.role_cpus
    assert per_pod * types["gateway"]["max_workers"] >= config.gateway.max_replicas
    assert types["head"]["resources"]["CPU"] == 0


def test_the_builder_exists():
    (application,) = serve_config()["applications"]
    assert callable(pkgutil.resolve_name(application["import_path"]))


def test_the_service_serves_what_the_job_trains():
    assert config_of("rayservice").run.dir == config_of("rayjob").run.dir


@pytest.mark.parametrize("name", RAY_FILES)
def test_every_pod_has_the_run_folder_scratch_and_shared_memory(name):
    claim = manifest("volume")
    assert claim["spec"]["accessModes"] == ["ReadWriteMany"]
    assert config_of(name).run.dir.startswith("/shared/")
    memory = {group: offer["resources"]["memory"] for group, offer in node_types(name).items()}
    for group, pod in pods(name).items():
        volumes = {volume["name"]: volume for volume in pod["spec"]["volumes"]}
        at = {
            mount["mountPath"]: volumes[mount["name"]]
            for mount in pod["spec"]["containers"][0]["volumeMounts"]
        }
        assert at["/shared"]["persistentVolumeClaim"]["claimName"] == claim["metadata"]["name"]
        assert "medium" not in at["/tmp"]["emptyDir"]
        shm = at["/dev/shm"]["emptyDir"]
        assert shm["medium"] == "Memory"
        store = memory[group] * ray_constants.DEFAULT_OBJECT_STORE_MEMORY_PROPORTION
        assert int(shm["sizeLimit"].removesuffix("Gi")) << 30 > store


def variables(pod):
    return {variable["name"]: variable for variable in pod["spec"]["containers"][0]["env"]}


@pytest.mark.parametrize("name", RAY_FILES)
def test_ray_drains_a_pod_before_it_is_killed(name):
    assert hasattr(ray_constants, DRAIN)
    for pod in pods(name).values():
        assert 0 < float(variables(pod)[DRAIN]["value"]) < pod["spec"]["terminationGracePeriodSeconds"]
        # SIGTERM reaches `ray start` only as the container's first process.
        assert not pod["spec"]["containers"][0].keys() & {"command", "args"}


def test_every_gateway_pod_takes_the_token_from_a_secret():
    for pod in pods("rayservice").values():
        token = variables(pod)[TOKEN_VARIABLE]
        assert "value" not in token
        assert token["valueFrom"].keys() == {"secretKeyRef"}


def test_every_cluster_needs_rays_token():
    assert [ray_cluster(name)["authOptions"]["mode"] for name in RAY_FILES] == ["token", "token"]
    assert launcher()["auth_mode"] == "token"


def test_only_generators_are_on_spot_nodes():
    for name in RAY_FILES:
        pools = {group: pod["spec"]["nodeSelector"]["elision/pool"] for group, pod in pods(name).items()}
        assert [group for group in pools if "spot" in pools[group]] == ["generator"]
    types = launcher()["available_node_types"]
    assert [group for group in types if "InstanceMarketOptions" in types[group]["node_config"]] == [
        "generator"
    ]


def test_the_launcher_opens_no_port_of_its_own():
    assert "IpPermissions" not in launcher()["provider"]["security_group"]


def test_the_image_matches_the_project():
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text())
    project, dockerfile = settings["project"], (INFRA / "Dockerfile").read_text()
    assert f"FROM python:{(ROOT / '.python-version').read_text().strip()}-" in dockerfile
    assert (
        set(re.search(r"ARG EXTRAS=(.*)", dockerfile)[1].split(","))
        <= project["optional-dependencies"].keys()
    )

    needed = {
        project["readme"],
        *project["license-files"],
        *settings["tool"]["setuptools"]["package-dir"].values(),
    }
    assert needed <= set(re.findall(r"^!(.*)", (ROOT / ".dockerignore").read_text(), re.MULTILINE))

    images = {pod["spec"]["containers"][0]["image"] for name in RAY_FILES for pod in pods(name).values()}
    assert images | {launcher()["docker"]["image"]} == {f"elision:{project['version']}"}
