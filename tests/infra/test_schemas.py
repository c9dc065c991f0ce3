"""Each deployment file against the schema of the program that reads it."""

import os
from functools import cache
from pathlib import Path

import jsonschema
import kubernetes_validate
import pydantic
import pytest
import yaml
from ray.autoscaler._private.util import prepare_config, validate_config
from ray.serve.schema import ServeDeploySchema

from tests.infra.files import RAY_FILES, launcher, manifest, objects, pods, serve_config

KUBERNETES = "1.37"
CRDS = os.environ.get("ELISION_TEST_KUBERAY_CRDS")
needs_crds = pytest.mark.skipif(
    not CRDS, reason="set ELISION_TEST_KUBERAY_CRDS to KubeRay's ray-operator/config/crd/bases"
)


def check_core(item):
    kubernetes_validate.validate(item, KUBERNETES, strict=True)


def check_pod(template):
    check_core({"apiVersion": "v1", "kind": "Pod"} | template)


def check_serve(config):
    return ServeDeploySchema.model_validate(config, extra="forbid")  # Serve itself ignores unknown fields


def closed(schema):
    """A CRD's schema that refuses unknown fields, as `kubectl apply` does."""
    for inner in (
        *schema.get("properties", {}).values(),
        *map(schema.get, ("items", "additionalProperties")),
    ):
        if isinstance(inner, dict):
            closed(inner)
    if "properties" in schema and not schema.get("x-kubernetes-preserve-unknown-fields"):
        schema.setdefault("additionalProperties", False)
    return schema


@cache
def crd_validator(kind, api_version):
    crd = yaml.load((Path(CRDS) / f"ray.io_{kind.lower()}s.yaml").read_text(), yaml.CSafeLoader)["spec"]
    versions = {f"{crd['group']}/{version['name']}": version for version in crd["versions"]}
    return jsonschema.Draft4Validator(closed(versions[api_version]["schema"]["openAPIV3Schema"]))


def check_custom(item):
    crd_validator(item["kind"], item["apiVersion"]).validate(item)


def spoiled(item, path, value):
    *parents, last = (int(part) if part.isdigit() else part for part in path.split("."))
    inner = item
    for part in parents:
        inner = inner[part]
    inner[last] = value
    return item


@pytest.mark.parametrize("name", ["volume", "network-policy"])
def test_core_objects_fit_kubernetes(name):
    for item in objects(name):
        check_core(item)


@pytest.mark.parametrize("name", RAY_FILES)
def test_pod_templates_fit_kubernetes(name):
    for template in pods(name).values():
        check_pod(template)


def test_the_submitter_fits_kubernetes():
    check_pod(manifest("rayjob")["spec"]["submitterPodTemplate"])


@pytest.mark.parametrize(
    ("name", "path", "value"),
    [
        ("volume", "spec.accessMode", ["ReadWriteMany"]),
        ("volume", "spec.accessModes", "ReadWriteMany"),
        ("network-policy", "spec.ingress.0.form", []),
    ],
)
def test_kubernetes_refuses_a_wrong_field(name, path, value):
    with pytest.raises(kubernetes_validate.ValidationError):
        check_core(spoiled(objects(name)[0], path, value))


def test_kubernetes_refuses_a_wrong_field_in_a_pod():
    with pytest.raises(kubernetes_validate.ValidationError, match="mounts"):
        check_pod(spoiled(pods("rayjob")["generator"], "spec.containers.0.mounts", []))


@needs_crds
@pytest.mark.parametrize("name", RAY_FILES)
def test_ray_objects_fit_kuberay(name):
    check_custom(manifest(name))


@needs_crds
@pytest.mark.parametrize(
    ("name", "path", "value"),
    [
        ("rayjob", "spec.backOffLimit", 1),
        ("rayjob", "spec.rayClusterSpec.authOptions.mode", "password"),
        ("rayjob", "spec.rayClusterSpec.workerGroupSpecs.0.resources.learner", 4),
        ("rayjob", "spec.rayClusterSpec.workerGroupSpecs.1.template.spec.containers.0.mounts", []),
        ("rayservice", "spec.rayClusterSpec", {}),
        ("rayservice", "spec.rayClusterConfig.autoscalerOptions.version", "v3"),
    ],
)
def test_kuberay_refuses_a_wrong_field(name, path, value):
    with pytest.raises(jsonschema.ValidationError):
        check_custom(spoiled(manifest(name), path, value))


def test_the_serve_config_fits_serve():
    assert not check_serve(serve_config()).logging_config.enable_access_log


@pytest.mark.parametrize(
    ("path", "value"),
    [("http_options.prot", 8000), ("applications.0.arguments", {}), ("proxy_location", "Workers")],
)
def test_serve_refuses_a_wrong_field(path, value):
    with pytest.raises(pydantic.ValidationError):
        check_serve(spoiled(serve_config(), path, value))


def test_the_launcher_file_fits_ray():
    validate_config(prepare_config(launcher()))


@pytest.mark.parametrize(
    ("path", "value"),
    [("auth_mode", "password"), ("docker.options", []), ("available_node_types.generator.max_worker", 2)],
)
def test_ray_refuses_a_wrong_field(path, value):
    with pytest.raises(jsonschema.ValidationError):
        validate_config(prepare_config(spoiled(launcher(), path, value)))
