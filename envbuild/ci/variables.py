"""What a build job tells the jobs that validate and promote its image."""

from envbuild.oci.remote import RemoteImage
from envbuild.publish.evidence import attached_reports
from envbuild.publish.signing import Signer
from envbuild.recipe.labels import Identity
from envbuild.validation.report import Verdict


def dotenv_text(image: RemoteImage, signer: Signer | None) -> str:
    """The names have a prefix, since a project's own variable outranks a dotenv file."""
    passes = [report for report in attached_reports(image, signer) if report.verdict == Verdict.PASSED]
    capabilities = sorted({card.capability for report in passes for card in report.validated_cards})
    return (
        f"ENVBUILD_IMAGE={image.reference}\n"
        f"ENVBUILD_IMAGE_TAG={Identity.of(image.labels).readable_tag}\n"
        f"ENVBUILD_PASSED_ON={','.join(capabilities)}\n"
    )
