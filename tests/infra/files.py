"""Reads the deployment files. Every call gives a fresh copy, which a test may spoil."""

from pathlib import Path

import yaml

ROOT = Path(__file__).parents[2]
INFRA = ROOT / "infra"
RAY_FILES = ["rayjob", "rayservice"]


def objects(name):
    return list(yaml.safe_load_all((INFRA / "kubernetes" / f"{name}.yaml").read_text()))


def manifest(name):
    (only,) = objects(name)
    return only


def launcher():
    return yaml.safe_load((INFRA / "cluster.yaml").read_text())


def serve_config():
    return yaml.safe_load(manifest("rayservice")["spec"]["serveConfigV2"])


def ray_cluster(name):
    return manifest(name)["spec"]["rayClusterSpec" if name == "rayjob" else "rayClusterConfig"]


def pods(name):
    """The templates of a cluster's pods, by group."""
    cluster = ray_cluster(name)
    workers = {group["groupName"]: group["template"] for group in cluster["workerGroupSpecs"]}
    return {"head": cluster["headGroupSpec"]["template"]} | workers
