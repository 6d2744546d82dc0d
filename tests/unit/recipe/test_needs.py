from dataclasses import replace

from envbuild.recipe.model import Stage
from envbuild.recipe.needs import offline_problems
from envbuild.recipe.steps import InstallApt
from envbuild.session.context import Context


def test_what_downloads_is_named_for_an_offline_build(golden):
    profile = golden(apt=(), run=("curl x", "pip install --no-index /x"))
    (problem,) = offline_problems(Context().locked(profile).recipe, profile)
    assert problem.endswith("`run` downloads: curl x")


def test_a_devel_base_brings_the_compiler_for_an_offline_build(golden):
    profile = golden(apt=(), run=())
    recipe = Context().locked(profile).recipe
    recipe = replace(recipe, stages={**recipe.stages, Stage.WHEELS: (InstallApt(("gcc",)),)})
    assert "a compiler from apt" in offline_problems(recipe, profile)[0]
    assert offline_problems(recipe, replace(profile, flavor="devel")) == []


def test_apt_needs_no_network_once_the_engine_has_its_stage(golden):
    profile = golden(run=())
    recipe = Context().locked(profile).recipe
    assert "`apt` downloads" in offline_problems(recipe, profile)[0]
    assert offline_problems(recipe, profile, ready=[Stage.STACK, Stage.SYSTEM]) == []


def test_apts_compiler_needs_a_network_unless_a_bundle_or_the_engine_has_it(golden):
    profile = golden(apt=(), run=())
    recipe = Context().locked(profile).recipe
    assert "the compiler comes from apt" in offline_problems(recipe, profile, ready=[])[0]
    assert offline_problems(recipe, profile) == offline_problems(recipe, profile, ready=[Stage.STACK]) == []
