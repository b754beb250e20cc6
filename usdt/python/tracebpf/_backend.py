"""The extension, or where setup.py builds none, its stand-in."""

from __future__ import annotations

from importlib.util import find_spec
from typing import TYPE_CHECKING

IS_NATIVE = find_spec("._native", __package__) is not None

if TYPE_CHECKING or not IS_NATIVE:
    from . import _inert as native
else:
    from . import _native as native

__all__ = ["IS_NATIVE", "Span", "annotate", "enabled", "instant", "native", "span"]

Span = native.Span
annotate = native.annotate
enabled = native.enabled
instant = native.instant
span = native.span

if IS_NATIVE:
    from . import _loops

    _loops.install(native.Switch, native.run_step)
