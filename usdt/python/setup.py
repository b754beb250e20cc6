"""Builds the extension where there is a tracer for it. Elsewhere the package is pure Python."""

import platform
import sys
import sysconfig
from glob import glob

from setuptools import Extension, setup

IS_SUPPORTED = (
    sys.platform == "linux"
    and platform.machine() in ("x86_64", "aarch64")
    and sys.maxsize > 2**32
    and sys.implementation.name == "cpython"
    and not sysconfig.get_config_var("Py_GIL_DISABLED")
)

NATIVE = Extension(
    "tracebpf._native",
    sorted(glob("native/*.c")),
    include_dirs=["include"],
    depends=glob("native/*.h") + glob("include/tracebpf/*.h"),
    extra_compile_args=["-std=gnu11", "-O2", "-fvisibility=hidden", "-fno-lto"],
    py_limited_api=True,
)

if IS_SUPPORTED:
    setup(ext_modules=[NATIVE], options={"bdist_wheel": {"py_limited_api": "cp39"}})
else:
    setup()
