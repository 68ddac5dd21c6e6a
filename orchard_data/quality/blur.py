"""Which images are too blurred to keep."""

from __future__ import annotations

from orchard_data.quality.signature import Signature

MIN_SHARPNESS = 0.27


def is_blurred(signature: Signature, threshold: float = MIN_SHARPNESS) -> bool:
    return signature.sharpness < threshold


def blur_reason(signature: Signature, threshold: float = MIN_SHARPNESS) -> str:
    return f"sharpness {signature.sharpness:.2f} is under {threshold:g}"
