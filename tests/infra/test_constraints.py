"""The image's constraints file agrees with pyproject.toml."""

import re
import tomllib

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.infra.files import INFRA, RAY_FILES, ROOT, ray_cluster


def read_pinned_versions():
    lines = (INFRA / "constraints.txt").read_text().splitlines()
    assert [line for line in lines if not re.fullmatch(r"[a-z0-9-]+==[0-9a-z.]+", line)] == []
    return dict(line.split("==") for line in lines)


def read_image_requirements():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    requirements = map(Requirement, project["dependencies"] + project["optional-dependencies"]["vllm"])
    return {canonicalize_name(requirement.name): requirement.specifier for requirement in requirements}


def test_every_requirement_is_pinned_to_a_version_that_it_allows():
    versions = read_pinned_versions()
    for name, specifier in read_image_requirements().items():
        assert versions[name] in specifier, name


def test_the_next_minor_releases_of_ray_and_vllm_are_excluded():
    versions, requirements = read_pinned_versions(), read_image_requirements()
    for name in ("ray", "vllm"):
        major, minor, *_ = versions[name].split(".")
        assert f"{major}.{int(minor) + 1}.0" not in requirements[name]


def test_the_manifests_name_the_pinned_ray():
    assert {ray_cluster(name)["rayVersion"] for name in RAY_FILES} == {read_pinned_versions()["ray"]}


def test_the_image_is_built_with_the_constraints_and_the_rdma_libraries():
    instructions = re.sub(r"#.*", "", (INFRA / "Dockerfile").read_text())
    assert "--constraint /src/infra/constraints.txt" in instructions
    assert "!infra/constraints.txt" in (ROOT / ".dockerignore").read_text().splitlines()
    assert {"libibverbs1", "ibverbs-providers"} <= set(instructions.split())
