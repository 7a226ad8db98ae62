"""The small models that ship with featurekit. training/ makes them."""

from pathlib import Path

SHIPPED = Path(__file__).parents[1] / "shipped"
