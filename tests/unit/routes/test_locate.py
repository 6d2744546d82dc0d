import pytest

from envbuild import HostError, InputError
from envbuild.apptainer.record import SifRecord
from envbuild.common import documents
from envbuild.session.context import Context
from envbuild.session.locate import Use, locate, locate_published
from envbuild.session.targets import SifFile
from tests.unit.memory_registry import put_image
from tests.unit.routes.fake import FakeRoute

NO_ENGINE = HostError("no engine answers")
OFF_THE_ENGINE = [use for use in Use if use is not Use.RUN]


def built_on(route, profile):
    with route.build(Context().locked(profile)) as built:
        return built


def publish(registry, profile):
    return put_image(registry, Context().locked(profile).immutable_tag)


def located(profile, use):
    with locate(Context(), profile, use) as found:
        return found


@pytest.mark.parametrize("use", OFF_THE_ENGINE)
def test_every_command_means_the_first_routes_image(use_routes, registry, profile, use):
    first, second = FakeRoute(), FakeRoute()
    use_routes(first, second)
    publish(registry, profile)
    built_on(second, profile)
    assert located(profile, use).route is second
    built_on(first, profile)
    assert located(profile, use).route is first


def test_a_route_that_is_out_of_reach_is_passed_over(use_routes, profile):
    second = FakeRoute()
    use_routes(FakeRoute(host_error=NO_ENGINE), second)
    built_on(second, profile)
    assert located(profile, Use.PUSH).route is second


def test_it_is_blamed_if_the_image_is_nowhere_else(use_routes, profile):
    use_routes(FakeRoute(host_error=NO_ENGINE), FakeRoute())
    with pytest.raises(HostError, match="no engine answers"):
        located(profile, Use.PROBE)


def test_only_reading_takes_the_published_image(route, registry, profile):
    published = publish(registry, profile)
    assert located(profile, Use.READ).id == published.id
    for use in (Use.PUSH, Use.PROBE):
        with pytest.raises(InputError, match="has not been built"):
            located(profile, use)


def test_an_edit_makes_it_another_image(route, profile, write):
    built_on(route, profile)
    write("kernels/new.cu")
    with pytest.raises(InputError, match="has changed since"):
        located(profile, Use.READ)


def test_only_work_may_go_on_in_an_image_from_before_an_edit(route, profile):
    built_on(route, profile)
    for use in OFF_THE_ENGINE:
        located(profile, use)
        assert (route.calls[-1] == "find before edits") == (use is Use.READ_TO_WORK_IN)


def test_an_error_of_the_command_is_not_taken_for_a_miss(use_routes, profile):
    first, second = FakeRoute(), FakeRoute()
    use_routes(first, second)
    built_on(first, profile)
    with pytest.raises(HostError, match="the disk is full"), locate(Context(), profile, Use.READ):
        raise HostError("the disk is full")
    assert second.calls == []


def test_a_sif_is_no_image_of_a_route(tmp_path):
    with pytest.raises(InputError, match="is a SIF"):
        locate(Context(), SifFile(tmp_path / "a.sif"), Use.PUSH)


def test_the_sif_of_a_local_image_leads_to_where_that_was_pushed(registry, write):
    published = put_image(registry, "1")
    absent = f"{published.reference.repository}@sha256:{'0' * 64}"
    sif = SifFile(write("a.sif"))
    write("a.sif.json", documents.dump(SifRecord("a", "0", published_at=(absent,))))
    with pytest.raises(InputError, match="was not exported from a registry"):
        locate_published(Context(), sif)
    write("a.sif.json", documents.dump(SifRecord("a", "0", published_at=(absent, str(published.reference)))))
    assert locate_published(Context(), sif).id == published.id
