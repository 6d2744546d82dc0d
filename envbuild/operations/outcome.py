"""What came of the work on one image, where an operation goes on to the next after a failure."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from envbuild.common.masking import mask

if TYPE_CHECKING:
    from envbuild.validation.report import Report


@dataclass
class Outcome:
    """It may have both a report and an error: the image was judged, and then its push was refused."""

    name: str
    report: "Report | None" = None
    published: dict[str, Any] = field(default_factory=dict)
    error: Exception | None = None
    # What was built. A report says the same, if there is one.
    image: str = ""
    image_id: str = ""
    # What `build --fix` did to the profile's file.
    fixed: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.name = mask(self.name)  # it may be whatever the user typed

    def report_or_error(self) -> "Report":
        """For the Python API, which raises what went wrong."""
        if self.error:
            raise self.error
        assert self.report, "an image that was not validated has no report"
        return self.report

    @contextmanager
    def catching(self) -> Iterator[None]:
        """Keep the block's error, instead of raising it."""
        try:
            yield
        except Exception as error:
            self.error = error
