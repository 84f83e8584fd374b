"""Puts the user's Python environment back after a checkout was installed into it.

`pip install -e .` in a checkout takes the place of the user's own install, and leads nowhere once
the checkout is gone. No setting stops every installer, so the project's own distributions are
copied beforehand. Other changes to the packages may be the user's, and are only reported.
"""

import contextlib
import csv
import hashlib
import json
import os
import re
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote, urlsplit

import kapso
from kapso.folders import remove
from kapso.judging import Surroundings

_RECORDS = (".dist-info", ".egg-link")
_LEGACY_PATHS = "easy-install.pth"
_PROJECT_FILE = re.compile(r"([^/]+/){0,2}(pyproject\.toml|setup\.cfg|setup\.py)")
_NAME = re.compile(rb"""\bname\s*=\s*["']?([\w.-]+)""", re.IGNORECASE)


def _normal(name: str) -> str:
    return re.sub(r"[-_.]+", "_", name).lower()


def _name_of(record: Path) -> str:
    return _normal(record.stem.rpartition("-")[0] if record.suffix == _RECORDS[0] else record.stem)


def _site_folders(surroundings: Surroundings) -> set[Path]:
    """Where an installer that a step starts may write."""
    prefixes = [sys.prefix, os.environ.get("VIRTUAL_ENV"), os.environ.get("CONDA_PREFIX")]
    roots = [Path(prefix) for prefix in prefixes if prefix]
    roots += [Path(os.path.expanduser("~/.local")), *surroundings.links]
    for folder in map(Path, filter(os.path.isabs, os.get_exec_path())):
        roots.append(folder.parent)
        if folder.name == "shims":  # of a version manager
            roots += [*folder.parent.glob("versions/*"), *folder.parent.glob("installs/python/*")]
    found = (site for root in set(roots) for site in root.glob("lib/python*/*-packages"))
    return {site.resolve() for site in found if os.access(site, os.W_OK)}


def _origin(record: Path) -> str:
    """The folder or file that a distribution was installed from, if it says."""
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
        if record.suffix == ".egg-link":
            return record.read_text().partition("\n")[0]
        return unquote(urlsplit(json.loads((record / "direct_url.json").read_bytes())["url"]).path)
    return ""


def _files(record: Path) -> Iterator[Path]:
    """All that belongs to a distribution. Its record comes last."""
    site = record.parent
    if record.suffix == ".egg-link":
        yield site / _LEGACY_PATHS
        mark = re.compile(rb"# EASY-INSTALL-\w+-SCRIPT: '([\w.-]+)")
        for script in filter(Path.is_file, site.parents[2].glob("bin/*")):
            with script.open("rb") as file:
                found = mark.search(file.read(1000))
            if found and _normal(found[1].decode()) == _name_of(record):
                yield script
        yield record
        return
    with (record / "RECORD").open(newline="", encoding="utf-8") as listing:
        paths = [Path(os.path.normpath(site / row[0])) for row in csv.reader(listing) if row]
    for path in sorted(paths, key=lambda path: path.is_relative_to(record)):
        if path.is_relative_to(site.parents[2]):
            yield from path.parent.glob(f"__pycache__/{path.stem}.*.pyc")
            yield path


class Installs:
    """The environments of one call. The copies outlast a kill, and the next call uses them."""

    def __init__(self, surroundings: Surroundings) -> None:
        self._store, self._source = surroundings.store / "installs", surroundings.source
        self._checkouts = tuple(map(str, surroundings.checkouts))
        self._names = {
            _normal(path.removeprefix("src/").partition("/")[0].removesuffix(".py"))
            for path in surroundings.files
            if path.endswith(".py")
        }
        for path in filter(_PROJECT_FILE.fullmatch, surroundings.files):
            self._names.update(_normal(n.decode()) for n in _NAME.findall(surroundings.files[path]))
        self._stamps = dict.fromkeys(_site_folders(surroundings), 0)
        self._known: dict[Path, set[Path]] = {}

    def __call__(self, last: bool) -> list[str]:
        """Put back what has to be, and give the warnings."""
        warnings: list[str] = []
        for site, stamp in self._stamps.items():
            try:
                if (now := site.stat().st_mtime_ns) != stamp or last:
                    self._stamps[site] = now
                    warnings += self._check(site, last)
            except FileNotFoundError:  # an installer is at work
                self._stamps[site] = 0
            except (OSError, ValueError) as error:
                warnings.append(f"The packages in {site} cannot be kept as they were: {error}")
        return warnings

    def _copy_of(self, site: Path, name: str) -> Path:
        return self._store / f"{hashlib.sha256(bytes(site)).hexdigest()[:12]}-{name}"

    def _check(self, site: Path, last: bool) -> Iterator[str]:
        records = set()
        for record in [path for path in site.iterdir() if path.suffix in _RECORDS]:
            origin, name = _origin(record), _name_of(record)
            if not origin.startswith(self._checkouts):
                records.add(record)
                own = self._source and origin and Path(origin).is_relative_to(self._source)
                if (own or name in self._names) and record not in self._known.get(site, ()):
                    self._copy(record)
            elif os.path.exists(origin):  # its step still runs, or its edit is not submitted
                self._stamps[site] = 0
            else:
                restored = self._put_back(record)
                records.update(restored)
                fate = "Your own install is back" if restored else "It is uninstalled again"
                yield f"A step installed its checkout as {name} in {site}. {fate}."
        known = self._known.setdefault(site, records)
        # While an installer replaces the project, it is absent for a moment.
        absent = {r for r in known - records if self._copy_of(site, _name_of(r)).exists()}
        self._known[site] = now = records if last else records | absent
        if now != known:
            changes = [f"{r.stem} is {'new' if r in now else 'gone'}" for r in sorted(now ^ known)]
            yield (
                f"The packages in {site} have changed during the run, perhaps by an agent, so "
                f"scores may not compare: {kapso.clip(', '.join(changes), 500)}."
            )

    def _copy(self, record: Path) -> None:
        prefix, copy = record.parents[3], self._copy_of(record.parent, _name_of(record))
        if record.suffix == ".dist-info" and not (record / "RECORD").exists():
            return  # no installer removes such a one
        remove(partial := copy.with_name(f"{copy.name}.partial"))
        partial.mkdir(parents=True)
        for path in filter(os.path.lexists, _files(record)):
            _replace(path, partial / path.relative_to(prefix))
        remove(copy)
        partial.rename(copy)

    def _put_back(self, record: Path) -> list[Path]:
        """Returns the records of the user's own install."""
        site, prefix = record.parent, record.parents[3]
        origin, copy = _origin(record), self._copy_of(site, _name_of(record))
        saved = [p.relative_to(copy) for p in copy.rglob("*") if p.is_symlink() or p.is_file()]
        for path in list(_files(record)):
            if path.name == _LEGACY_PATHS and path.exists():
                lines = path.read_text().splitlines(keepends=True)
                if rest := "".join(line for line in lines if line.strip() != origin):
                    path.write_text(rest)
                    continue
            path.unlink(missing_ok=True)
            with contextlib.suppress(OSError):
                for folder in (p for p in path.parents if site in p.parents):
                    folder.rmdir()
        for path in saved:
            _replace(copy / path, prefix / path)
        tops = (copy / site.relative_to(prefix)).glob("*")
        return [site / path.name for path in tops if path.suffix in _RECORDS]


def _replace(source: Path, target: Path) -> None:
    """Installers share files by hard links, so none is written in place."""
    target.parent.mkdir(parents=True, exist_ok=True)
    target.unlink(missing_ok=True)
    shutil.copy2(source, target, follow_symlinks=False)
