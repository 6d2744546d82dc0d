"""Keeps pipelines that promote from undoing each other, or a roll-back. Each leaves a note on the image it promoted."""

import json

from envbuild.oci.artifacts import artifacts_of, attach, files_of
from envbuild.oci.manifest import Manifest
from envbuild.oci.remote import RemoteImage

PROMOTION = "application/vnd.envbuild.promotion.v1+json"


def note_promotion(image: RemoteImage, tags: list[str], number: int) -> Manifest:
    return attach(image, PROMOTION, {"promotion.json": json.dumps({"tags": tags, "sequence": number}).encode()})


def reason_to_stay(tag: str, holder: RemoteImage, image: RemoteImage, number: int) -> str:
    """Why the pipeline of this number must leave the tag on its `holder`, or "" if it may move it to the image."""
    holders, own = _last_promotion(holder, tag), _last_promotion(image, tag)
    if holders > number:
        return f"the later pipeline {holders} has moved it"
    if own > holders:
        return f"it was moved away from this image by hand, after pipeline {own}"
    return ""


def _last_promotion(image: RemoteImage, tag: str) -> int:
    """The number of the last pipeline that gave the image this tag, or 0."""
    numbers = [0]
    for artifact in artifacts_of(image):
        if artifact.kind == PROMOTION:
            note = json.loads(files_of(image, artifact)["promotion.json"])
            if tag in note["tags"]:
                numbers.append(int(note["sequence"]))
    return max(numbers)
