"""The peers' message packages, cut down to the fields in use, and generated once for each environment."""

import ctypes
import fcntl
import hashlib
import os
import runpy
import shutil
import sys
import tempfile
from pathlib import Path

from airvla_ros.spec.files import atomic

_SOURCES = Path(__file__).with_name("interfaces")
_CMAKE = Path(__file__).parents[2] / "cmake"
_MANIFEST = """<package format="3">
  <name>{name}</name><version>0.0.0</version><description>For tests</description><license>Apache-2.0</license>
  <maintainer email="maintainers@airvla.invalid">airvla_ros maintainers</maintainer>
  <depend>action_msgs</depend><member_of_group>rosidl_interface_packages</member_of_group>
</package>"""


def _build(name, prefix):
    build = runpy.run_path(str(_CMAKE / "ros_wheels.py"))["build"]
    with tempfile.TemporaryDirectory() as scratch:
        source = shutil.copytree(_SOURCES / name, Path(scratch, name))
        shutil.copy(_SOURCES / "CMakeLists.txt", source)
        (source / "package.xml").write_text(_MANIFEST.format(name=name))
        build(source, prefix, PACKAGE=name, WHEELS_CMAKE=_CMAKE / "ros_wheels.cmake")


def _built():
    """Beside the environment's packages, not among them, so that they are missing unless a test asks for them."""
    files = sorted(path for path in _SOURCES.rglob("*") if path.is_file())
    digest = hashlib.sha256(b"".join(path.name.encode() + path.read_bytes() for path in files)).hexdigest()
    prefix = Path(sys.prefix, "peers", digest[:12])
    with (_SOURCES / "CMakeLists.txt").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not prefix.exists():
            with atomic(prefix) as draft:
                for package in sorted(path.name for path in _SOURCES.iterdir() if path.is_dir()):
                    _build(package, draft)
    return prefix


def install():
    """Make the packages importable here. Returns the environment that does so for a child process."""
    prefix = _built()
    packages = next(prefix.rglob("px4_msgs/__init__.py")).parents[1]
    sys.path.append(str(packages))
    # The loader's search path is fixed by now, but it finds a library that is already open by its name.
    for kind in (
        "generator_c",
        "typesupport_c",
        "typesupport_fastrtps_c",
        "typesupport_introspection_c",
        "generator_py",
    ):
        for library in prefix.glob(f"lib/*__rosidl_{kind}.so"):
            ctypes.CDLL(str(library))
    return {
        name: os.pathsep.join(filter(None, [os.environ.get(name), str(folder)]))
        for name, folder in (("PYTHONPATH", packages), ("LD_LIBRARY_PATH", prefix / "lib"))
    }
