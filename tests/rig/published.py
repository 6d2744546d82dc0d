"""Looks at a registry behind the product's back."""

from envbuild import Settings
from envbuild.oci.reference import Reference
from envbuild.publish.evidence import attach_report
from envbuild.session.context import Context


def repository(name):
    return Context(Settings()).repository(Reference.parse(name))


def published(name):
    return Context(Settings()).remote_image(Reference.parse(name))


def tags(name):
    return sorted(tag for tag in repository(name).tags() if not tag.startswith("sha256-"))


def digest_at(name):
    return repository(name).digest_of(Reference.parse(name).version)


def attach(name, report):
    attach_report(published(name), report)
