"""Heat maps of what a model looked at. Needs torch."""

from orchard_eval.explain.focus import Focus, HeatTally
from orchard_eval.explain.gradcam import Explanation, GradCam, Heat, can_explain
from orchard_eval.explain.pictures import draw_heat

__all__ = ["Explanation", "Focus", "GradCam", "Heat", "HeatTally", "can_explain", "draw_heat"]
