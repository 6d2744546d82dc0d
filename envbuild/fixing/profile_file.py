"""A profile's file while it is being fixed. Its drafts are in memory, and it is written once, at the end."""

import codecs
import difflib
import json
import os
import re
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import yaml

from envbuild.common import documents, limits
from envbuild.common.errors import EnvbuildError, InputError
from envbuild.common.files import display_path, read_bytes, read_text, real_path, replacing
from envbuild.fixing import yaml_edits
from envbuild.fixing.edits import edited, read_entries
from envbuild.lock.model import Lock
from envbuild.probe.fixes import ADD, SET, Edit, describe_edits
from envbuild.profile.definition import read_definition
from envbuild.profile.expansion import expand
from envbuild.profile.keys import KEYS
from envbuild.profile.model import Profile

_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}


class ProfileFile:
    """`heirs` are the files that extend this one, as far as they are known."""

    def __init__(self, path: Path, heirs: Iterable[Path] = ()) -> None:
        self.path = path
        self.heirs = list(heirs)
        self.text = read_text(path)
        self._found = {path: read_bytes(path, limits.TEXT_FILE_BYTES)}

    def profiles(self, text: str) -> dict[Path, Profile]:
        """Every image that this text of the file bears on, by the path of its lock."""
        drafts = {real_path(self.path): text}
        definitions = [read_definition(path, drafts=drafts) for path in (self.path, *self.heirs)]
        return {profile.lock_path: profile for definition in definitions for profile in expand(definition)}

    def watch(self, lock_path: Path, *, only_if_missing: bool = False) -> None:
        """Note what a lock holds now, so that a later change to it is not overwritten."""
        if not (only_if_missing and self._found[lock_path]):
            self._found[lock_path] = _content(lock_path)

    def with_edits(self, edits: Iterable[Edit], profile: Profile) -> str:
        """The text with these edits. It is read again, to see that it gives `profile` just those and no others."""
        text = self.text
        for edit in edits:
            profile = edited(profile, [edit])
            try:
                text = self._with_inherited(_with_edit(text, edit, profile), edit, profile)
                is_right = _are_alike(self.profiles(text)[profile.lock_path], profile)
            except (InputError, yaml.YAMLError):
                is_right = False
            if not is_right:
                message = f"`{edit.key}` is written in a way that cannot be edited safely, as with an alias"
                raise EnvbuildError(message, f"by hand, {describe_edits([edit])}", profile.place(edit.key))
        return text

    def _with_inherited(self, text: str, edit: Edit, wanted: Profile) -> str:
        """An entry hides the parent's entries of its name. Those must still hold, so they are repeated."""
        if edit.action != ADD:
            return text
        attribute = KEYS[edit.key].attribute
        kept = getattr(self.profiles(text)[wanted.lock_path], attribute)
        for entry in getattr(wanted, attribute):
            if entry not in kept and not isinstance(entry, str):
                text = yaml_edits.add_entry(text, edit.key, entry.text(wanted.folder))
        return text

    def diff(self, text: str) -> str:
        name = display_path(self.path)
        return "\n".join(difflib.unified_diff(self.text.splitlines(), text.splitlines(), name, name, lineterm=""))

    def write(self, text: str, locks: Mapping[Path, Lock], edits: Iterable[Edit]) -> None:
        """Write the text and the locks, unless someone has changed one of the files. All are ready before any moves."""
        contents = {
            self.path: self._encoded(text),
            **{path: documents.dump(lock).encode() for path, lock in locks.items()},
        }
        try:
            with ExitStack() as files:
                for path, content in contents.items():
                    with files.enter_context(replacing(path)).open("wb") as stream:
                        stream.write(content)
                        stream.flush()
                        os.fsync(stream.fileno())  # now, so that no wait for the disk comes between the moves
                for path in contents:
                    if _content(path) != self._found[path]:
                        message = f"{display_path(path)} was changed during the build, so no fix was written"
                        raise EnvbuildError(message, f"run the command again; or {describe_edits(edits)}")
        except (KeyboardInterrupt, OSError):  # some may have moved
            for path in [path for path, content in contents.items() if _content(path) == content]:
                self._put_back(path)
            raise

    def _put_back(self, path: Path) -> None:
        if not self._found[path]:
            path.unlink()
            return
        with replacing(path) as scratch:
            scratch.write_bytes(self._found[path])

    def _encoded(self, text: str) -> bytes:
        """The text as the file was saved: in its encoding, and with the end that each line had."""
        data = self._found[self.path]
        mark = next((mark for mark in _BYTE_ORDER_MARKS if data.startswith(mark)), b"")
        encoding = _BYTE_ORDER_MARKS.get(mark) or json.detect_encoding(data)
        ends = re.findall(r"\r\n|\r|\n", data[len(mark) :].decode(encoding))
        old, new = self.text.split("\n"), text.split("\n")
        new_ends = [ends[0] if ends else "\n"] * len(new)
        for block in difflib.SequenceMatcher(None, old[:-1], new, autojunk=False).get_matching_blocks():
            new_ends[block.b : block.b + block.size] = ends[block.a : block.a + block.size]
        new_ends[-1] = ""
        return mark + "".join(line + end for line, end in zip(new, new_ends, strict=True)).encode(encoding)


def _with_edit(text: str, edit: Edit, profile: Profile) -> str:
    key, _, variable = edit.key.partition(".")
    if variable:
        return yaml_edits.set_variable(text, key, variable, edit.value)
    if edit.action == SET:
        return yaml_edits.set_value(text, key, edit.value)
    if edit.action == ADD:
        return yaml_edits.add_entry(text, key, edit.value)

    def is_old(typed: str) -> bool:
        return [entry.text(profile.folder) for entry in read_entries(key, typed, profile)] == [edit.old]

    return yaml_edits.replace_entry(text, key, is_old, edit.value)


def _are_alike(one: Profile, other: Profile) -> bool:
    """Whether they differ in nothing but the order of their packages."""
    lists = ("packages", "constraints", "overrides", "extensions", "build_packages", "apt", "conda")
    if any(set(getattr(one, key)) != set(getattr(other, key)) for key in lists):
        return False
    return replace(one, **{key: getattr(other, key) for key in lists}) == other


def _content(path: Path) -> bytes:
    return path.read_bytes() if path.exists() else b""
