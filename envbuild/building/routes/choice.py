"""Which routes there are, and which one a build takes."""

from collections.abc import Sequence
from dataclasses import dataclass

from envbuild.building.routes.direct import DirectRoute
from envbuild.building.routes.engine import EngineRoute
from envbuild.building.routes.protocol import Order, Resources, Route
from envbuild.common.errors import HostError
from envbuild.common.progress import Progress
from envbuild.recipe.needs import needs_of_keys


@dataclass(frozen=True)
class Routes:
    """A build takes the `preferred` route, or the `fallback` if this host cannot.

    A profile's image is looked for on those that are `searched`, in that order.
    """

    preferred: Route
    fallback: Route | None
    searched: Sequence[Route]

    def choose(self, order: Order, progress: Progress) -> Route:
        """The route that fills the order here. Raises if none does."""
        try:
            self.preferred.require_host(order.platform)
            route = self.preferred
        except HostError as error:
            route = self._fall_back(order, error)
            progress.step(f"{error.message}, so the direct builder is used")
        route.accept(order)
        return route

    def _fall_back(self, order: Order, error: HostError) -> Route:
        """If the fallback will not do either, the first route's error is the one to put right."""
        if self.fallback is None:
            raise error
        try:
            self.fallback.require_host(order.platform)
        except HostError:
            raise error from None
        if needs := needs_of_keys(order.profile):
            key = needs[0].key
            message = f"{error.message}, and `{key}` needs one ({order.profile.place(key)})"
            raise HostError(message, error.fix) from error
        return self.fallback


def routes_of(resources: Resources) -> Routes:
    """The routes, as the setting `builder` asks."""
    engine, direct = EngineRoute(resources), DirectRoute(resources)
    if resources.settings.builder == "direct":
        return Routes(direct, None, [direct])
    return Routes(engine, direct if resources.settings.builder == "auto" else None, [engine, direct])
