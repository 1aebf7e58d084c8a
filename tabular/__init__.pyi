from .threshold import optimistic_value as optimistic_value
