"""Validated, immutable settings. This package imports neither NumPy nor Numba."""

from stream_cpps.config.alarms import *
from stream_cpps.config.base import *
from stream_cpps.config.calibrators import *
from stream_cpps.config.constraints import *
from stream_cpps.config.forecasters import *
from stream_cpps.config.risk import *
from stream_cpps.config.selectors import *
from stream_cpps.config.tails import *
from stream_cpps.config.volatility import *
