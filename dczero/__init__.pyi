from .runs.trained import Run as Run
from .runs.trained import train as train
