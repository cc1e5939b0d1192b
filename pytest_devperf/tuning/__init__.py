"""Picking the fastest correct kernel, and calling it in production. It never imports pytest."""

from ..records.files.tunableop import read_tunableop, write_tunableop
from ..records.files.tuning_table import TunedKernel, TuningTable, ValidatorMismatch
from .dispatch import tuned
from .outcome import Candidate, TuneSettings, Tuning
from .signature import current_validators, params_signature, register_validator

__all__ = [
    "Candidate",
    "TuneSettings",
    "TunedKernel",
    "Tuning",
    "TuningTable",
    "ValidatorMismatch",
    "current_validators",
    "params_signature",
    "read_tunableop",
    "register_validator",
    "tuned",
    "write_tunableop",
]
