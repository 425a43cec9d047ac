"""Tests concurrent code with a virtual clock and a schedule that a seed determines."""

from .._support.imports import resolve_lazy_imports
from ._explore import SeedFailed, explore
from ._simulation import Simulation

__all__ = ["SeedFailed", "Simulation", "explore"]


resolve_lazy_imports(__name__)
