"""Following nodules from one scan of a patient to the next."""

from featurekit.growth._change import Change, volume_error
from featurekit.growth._follow import Growth, follow
from featurekit.growth._remeasure import remeasure

__all__ = ["Change", "Growth", "follow", "remeasure", "volume_error"]
