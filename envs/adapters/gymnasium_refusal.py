"""Why a Gymnasium environment cannot be trained on, and the ways on. Imports neither JAX nor Gymnasium."""

from envs.errors import InputError

LIBRARIES = "gymnasium", "gym"
CANNOT_COMPILE = (
    "a Gymnasium environment steps in Python, so it cannot be compiled with the agent. Take its JAX port if "
    "there is one (env.factory=gymnax:NAME), rewrite it as an envs.LogisticEnv, or log some episodes and "
    "make a simulator of them with `dczero fit`"
)


def refuse_gymnasium(env: object) -> None:
    if any(kind.__module__.partition(".")[0] in LIBRARIES for kind in type(env).__mro__):
        raise InputError(CANNOT_COMPILE)
