import json
from dataclasses import replace

import pytest

from envbuild import InputError
from envbuild.common import documents
from envbuild.lock.model import LockedParent, parse_lock
from envbuild.recipe.make import make_recipe
from envbuild.recipe.steps import RemoveCompat
from envbuild.session.context import Context

REQUIREMENT = "NVIDIA_REQUIRE_CUDA"


def recipe_of(profile, **changes):
    found = Context().locked(profile)
    return make_recipe(found.plan, replace(found.lock, **changes), found.listings)


def child_of(profile, parents_compat):
    found = Context().locked(profile)
    parent = LockedParent("team/base:1", "sha256:" + "1" * 64, tuple(found.lock.packages), True)
    lock = replace(
        found.lock, parent=replace(parent, cuda_compat=parents_compat), wheels=(), builds=(), devel_base=None
    )
    return make_recipe(found.plan, parse_lock(documents.dump(lock), "the lock"), found.listings)


def is_said_to_keep_compat(recipe):
    return json.loads(recipe.steps[-1].folders["/opt/envbuild"]["expected.json"].content)["cuda_compat"]


@pytest.mark.parametrize(("cuda", "oldest"), [("10.2", "10.2"), ("11.8", "11.0"), ("12.8", "12.0"), ("13.2", "13.0")])
def test_an_image_requires_only_what_its_wheel_needs(golden, cuda, oldest):
    recipe = recipe_of(golden(), cuda=cuda)
    assert recipe.config.variables.env[REQUIREMENT] == f"cuda>={oldest}"
    assert recipe.steps_of(RemoveCompat) and not is_said_to_keep_compat(recipe)


def test_the_profiles_own_requirement_wins(golden):
    assert recipe_of(golden(env={REQUIREMENT: "driver>=535"})).config.variables.env[REQUIREMENT] == "driver>=535"


@pytest.mark.parametrize(
    "change",
    [{"cuda_compat": True}, {"env": {"LD_LIBRARY_PATH": "/a:/usr/local/cuda/compat/"}}, {"apt": ("cuda-compat-11-8",)}],
)
def test_a_profile_that_relies_on_compat_keeps_it_and_the_bases_requirement(golden, change):
    recipe = recipe_of(golden(**change))
    assert REQUIREMENT not in recipe.config.variables.env
    assert not recipe.steps_of(RemoveCompat) and is_said_to_keep_compat(recipe)


@pytest.mark.parametrize("parents_compat", [True, False])
def test_a_child_is_as_its_parent(golden, parents_compat):
    recipe = child_of(golden(), parents_compat)
    assert (
        REQUIREMENT not in recipe.config.variables.env
        and not recipe.config.variables.last
        and not recipe.steps_of(RemoveCompat)
    )
    assert is_said_to_keep_compat(recipe) is parents_compat


def test_a_child_mends_a_parent_from_an_earlier_release(golden):
    recipe = child_of(golden(), None)
    assert recipe.steps_of(RemoveCompat) and recipe.config.variables.env[REQUIREMENT] == "cuda>=11.0"
    assert recipe.config.variables.last["LD_LIBRARY_PATH"] == "/usr/local/nvidia/lib64"


def test_a_child_cannot_have_what_its_parent_removed(golden):
    with pytest.raises(InputError, match="team/base:1 was built without them"):
        child_of(golden(cuda_compat=True), False)
