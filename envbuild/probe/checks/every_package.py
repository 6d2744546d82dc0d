"""Judges every package: imports those that were asked for, audits all binaries, and finds files written twice.

Only a package that the profile names can fail the image. Trouble in any other, or in an image that envbuild did not
build, is a warning.
"""

from __future__ import annotations

import os
import shutil
from dataclasses import replace
from typing import Callable

from ..fixes import Finding, Fix, add, advice, detail_of
from ..outcomes import Json, last_lines
from ..packages.commands import commands_of
from ..packages.diagnosis import ImportDiagnosis, summary
from ..packages.excuses import only_adds_a_package, optional_need, reason_to_wait
from ..packages.findings import few
from ..packages.imports import Attempt, Importer
from ..packages.installed import Distribution, canonical, with_dependencies
from ..packages.nvidia_extras import unmet_extras
from ..packages.overlaps import Overlap
from ..packages.programs import fix_for_program
from ..packages.survey import Survey
from .conda import conda_distributions

# Other checks import these, or they are only there to install things.
_CHECKED_ELSEWHERE = ("torch", "torchvision", "torchaudio", "numpy", "pip", "setuptools", "wheel")
_CUDA_BIN = "/usr/local/cuda/bin"


class PackageChecks:
    """`cards` is the CUDA_VISIBLE_DEVICES of the healthy cards, and empty if there is none.

    `timeout` is the seconds that one import may take. `record` takes a line of the report: name, status, detail,
    and any findings. `earlier` is as for an Importer, and `reused` has the checks that rest on that alone.
    """

    def __init__(
        self,
        survey: Survey,
        cards: str,
        timeout: float,
        record: Callable[..., None],
        earlier: Json | None = None,
    ) -> None:
        self.survey = survey
        self.context = survey.context
        self.installed = survey.installed
        self.audit = survey.audit
        self.cards = cards
        self.record = record
        self.diagnosis = ImportDiagnosis(self.audit)
        self.requested = self._requested()
        self.fixes_given: set[Fix] = set()
        self.working: list[Distribution] = []  # the requested packages that import
        # Where there is no driver, nothing needs hiding, and a module that hides the cards itself can be seen.
        self.importer = Importer(cards if self.audit.loader.by_name("libcuda.so.1") else None, timeout, earlier)
        self.reused: set[str] = set()

    def run(self) -> None:
        self._check_imports()
        if self.context.built_by_envbuild:  # any other may be this host's own Python, where a program can do harm
            self._check_commands()
        self._check_binaries()
        self._check_overlaps()
        self._check_programs()

    def _requested(self) -> list[str]:
        """The packages that the profile names. With no profile, those that pip was asked for or that nothing needs."""
        if self.context.built_by_envbuild:
            expected = self.context.expected
            names = [*expected.get("requested", ()), *sorted(conda_distributions(expected.get("conda", ())))]
            return [name for name in names if name in self.installed]
        needed = {name for package in self.installed.values() for name in package.dependencies()}
        for_torch = with_dependencies(["torch"], self.installed)
        return [
            name
            for name, package in sorted(self.installed.items())
            if name not in for_torch and (name not in needed or os.path.exists(f"{package.folder}/REQUESTED"))
        ]

    def _check_imports(self) -> None:
        elsewhere = [*_CHECKED_ELSEWHERE, *self.context.expected.get("extensions", ())]
        packages = [self.installed[name] for name in self.requested if name not in elsewhere]
        wanted = {
            package.name: [module for module in self.survey.modules[package.name] if module not in self.survey.skips]
            for package in packages
            if not self.survey.is_skipped(package)
        }
        added = [module for module in self.context.expected.get("imports", ()) if module not in self.survey.skips]
        attempts = self.importer.attempts([*(module for modules in wanted.values() for module in modules), *added])
        for package in packages:
            check = f"import:{package.name}"
            if package.name not in wanted:
                self.record(check, "skip", "left out by `skip_imports`")
            elif not wanted[package.name]:
                self.record(check, "skip", f"{package} has no module of its own")
            else:
                self._judge(check, [attempts[module] for module in wanted[package.name]], package)
        for module in added:
            if module not in wanted.get(module, ()):  # or it has that very line already
                self._judge(f"import:{module}", [attempts[module]], None)
        self._check_skips()

    def _check_skips(self) -> None:
        modules = {module for modules in self.survey.modules.values() for module in modules}
        modules.update(self.context.expected.get("imports", ()))
        unknown = [name for name in self.survey.skips if name not in modules and canonical(name) not in self.installed]
        if unknown:
            detail = f"no package and no top-level module is called {few(unknown)}; correct that entry, or remove it"
            self.record("skip-imports", "warn", detail)

    def _judge(self, check: str, attempts: list[Attempt], package: Distribution | None) -> None:
        """Record one line for the imports of one package, or for one entry of `imports`."""
        imported = [attempt.module for attempt in attempts if not attempt.failed]
        if all(attempt.is_reused for attempt in attempts):
            self.reused.add(check)
        findings, postponed, notes = [], [], []
        for attempt in attempts:
            reason = reason_to_wait(attempt, has_gpu=bool(self.cards)) if attempt.failed else ""
            if not attempt.failed:
                findings.append(self.diagnosis.turned_off(attempt, package, has_gpu=bool(self.cards)))
                findings += [self._unless_optional(late, f"loading {late.module}", package) for late in attempt.late]
            elif reason:
                postponed.append(f"{reason}: {summary(attempt)}")
            elif package and optional_need(attempt, package, imported):
                notes.append(f"{attempt.module} also needs {optional_need(attempt, package, imported)}")
            else:
                findings.append(self.diagnosis.failure(attempt, package))
        found = [finding for finding in findings if finding]
        if not found and not postponed:
            self.importer.excuse(attempts)
        if found:
            self._report(check, found[:1], package.name if package else attempts[0].module, is_requested=True)
        elif postponed:
            self.record(check, "skip", postponed[0])
        else:
            self.working.extend([package] if package else [])
            version = f"{package.version}; " if package else ""
            self.record(check, "pass", "; ".join([f"{version}imported {few(imported)}", *notes]))

    def _unless_optional(self, attempt: Attempt, what: str, package: Distribution | None) -> Finding | None:
        """The finding for one part of a package, unless that only lacks a package which it may do without."""
        if not attempt.errors or reason_to_wait(attempt, has_gpu=bool(self.cards)):
            return None
        error = attempt.errors[0]
        problem = f"{what} fails with {error['type']}: {last_lines(error['message'], 2)[:300].rstrip('.')}"
        finding = self.diagnosis.of_errors(problem, attempt.errors, attempt.output, package)
        return None if only_adds_a_package(finding) else finding

    def _check_commands(self) -> None:
        """Start the console scripts of the packages that import. Only a main one can fail the image."""
        commands = {package: commands_of(package) for package in self.working}
        # The user's own may know no --help, and start a training run.
        own = self.context.expected.get("local", ())
        only_loaded = [command for package in commands if package.name in own for command in commands[package]]
        attempts = self.importer.started([command for each in commands.values() for command in each], only_loaded)
        for package in filter(commands.get, commands):
            findings = []
            for command in commands[package]:
                finding = self._unless_optional(attempts[command], f"starting `{command.name}`", package)
                if finding:
                    breaks = command.is_main and not self._is_from_a_bystander(finding, package)
                    findings.append(replace(finding, breaks=breaks))
                else:
                    self.importer.excuse([attempts[command]])
            check = f"command:{package.name}"
            if all(attempts[command].is_reused for command in commands[package]):
                self.reused.add(check)
            started = [command.name for command in commands[package] if not attempts[command].errors]
            if findings:
                self._report(check, findings[:1], package.name, is_requested=True)
            elif started:
                self.record(check, "pass", f"{'loaded' if package.name in own else 'started'} {few(started)}")
            else:
                self.record(check, "skip", "its commands need an optional package, a GPU or the network")

    def _is_from_a_bystander(self, finding: Finding, package: Distribution) -> bool:
        """Whether it tripped over a package that it does not need, and that is only there for the user's own code."""
        other = (finding.cause or {}).get("dependency")
        return other in self.requested and other not in with_dependencies([package.name], self.installed)

    def _check_binaries(self) -> None:
        troubled = []
        for name, package in sorted(self.installed.items()):
            findings = [] if self.survey.is_skipped(package) else self._audit(package)
            if findings:
                troubled.append(name)
            # An import that failed for this very reason has said it all.
            findings = [finding for finding in findings if finding.fix not in self.fixes_given]
            if findings:
                self._report(f"binaries:{name}", findings, name, is_requested=name in self.requested)
        counts = [len(binaries) for name, binaries in self.audit.binaries.items() if binaries and name not in troubled]
        others = " other" if troubled else ""
        if counts:
            detail = f"{sum(counts)} libraries in {len(counts)}{others} packages have what they need"
            self.record("binaries", "pass", detail)
        else:
            self.record("binaries", "skip", f"no{others} package has a shared library")

    def _audit(self, package: Distribution) -> list[Finding]:
        findings = self.audit.findings(package)
        # The extras of a package with no CUDA code are there for another, which may be absent.
        if (
            not any(finding.breaks for finding in findings)
            and package.name != "torch"
            and self.audit.uses_cuda(package)
        ):
            findings += filter(None, [unmet_extras(package, self.context.facts)])
        return findings

    def _check_overlaps(self) -> None:
        clashes = [overlap for overlap in self.survey.overlaps if overlap.code]
        for overlap in clashes:
            self._report_clash(overlap)
        if not clashes:
            strays = [
                f"{found.one.name} and {found.other.name} both write {few(found.files, 2)}"
                for found in self.survey.overlaps
            ]
            detail = "; ".join(["no package overwrites another's code", *strays[:3]])
            self.record("files", "pass", detail)

    def _report_clash(self, overlap: Overlap) -> None:
        def worth(package: Distribution) -> tuple[bool, bool, bool, int]:
            """What torch or the profile asks for stays. Of two variants, the longer name is the special one."""
            for_torch = package.name in with_dependencies(["torch"], self.installed)
            return for_torch, package.name in self.requested, self.audit.uses_cuda(package), len(package.name)

        spare, kept = sorted([overlap.one, overlap.other], key=worth)
        problem = f"{kept} and {spare} both write {few(overlap.code, 2)}, with different contents"
        loses_gpu = self.audit.uses_cuda(kept) and not self.audit.uses_cuda(spare) and overlap.lost_binaries(kept)
        if loses_gpu:
            problem += f". {spare.name} has replaced its binaries, so {kept.name} cannot use a GPU"
        # An override whose marker never holds takes a package out, whoever asks for it.
        fix = add("overrides", f'{spare.name} ; sys_platform == "never"')
        finding = Finding(problem, replace(fix, reason=f"which leaves {spare.name} out"), breaks=bool(loses_gpu))
        is_requested = kept.name in self.requested and not self.survey.is_skipped(kept)
        self._report(f"files:{kept.name}+{spare.name}", [finding], kept.name, is_requested=is_requested)

    def _check_programs(self) -> None:
        """The programs that packages start at run time, as the catalog listed them when the lock was made."""
        for need in self.context.expected.get("needs", ()):
            package = self.installed.get(need["package"])
            if package is None or self.survey.is_skipped(package):
                continue
            check = f"program:{package.name}"
            found = next(filter(None, map(self._find_program, need["program"].split("|"))), "")
            if found:
                self.record(check, "pass", f"it has {found}")
            else:
                finding = Finding(need["problem"], _fix_for_need(need), breaks=True)
                self._report(check, [finding], package.name, is_requested=package.name in self.requested)

    def _find_program(self, name: str) -> str | None:
        """Where a program is, or what a library is called here."""
        if name.endswith(".so"):
            return min((library for library in self.audit.present if library.startswith(name)), default=None)
        return shutil.which(name) or shutil.which(name, path=_CUDA_BIN)

    def _report(self, check: str, findings: list[Finding], subject: str, *, is_requested: bool) -> None:
        """Record findings as one line. `subject` is the name that `skip_imports` would take."""
        fails = self.context.built_by_envbuild and is_requested and any(finding.breaks for finding in findings)
        if fails:
            findings = [replace(finding, accept=subject) for finding in findings]
        self.record(check, "fail" if fails else "warn", detail_of(findings), findings)
        if check.startswith("import:"):
            self.fixes_given.update(finding.fix for finding in findings)


def _fix_for_need(need: Json) -> Fix:
    """The lock's words, as an edit where they say the same. They differ for a profile that has its own base."""
    known = [fix_for_program(need["program"]), add("apt", need.get("apt", ""))]
    return next((fix for fix in known if str(fix) == need["fix"]), advice(need["fix"]))
