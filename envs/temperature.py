"""The paper's default temperature. Apart from `logistic`, so that reading a model needs no JAX."""


def effective_horizon(alpha: float, horizon: int) -> float:
    """H_α = (1 - α^(2H)) / (1 - α), and its limit 2H at α = 1."""
    return 2.0 * horizon if alpha == 1 else (1 - alpha ** (2 * horizon)) / (1 - alpha)


def default_temperature(alpha: float, horizon: int) -> float:
    """η = H_α^(-1/2), from the paper's footnote 3."""
    return effective_horizon(alpha, horizon) ** -0.5
