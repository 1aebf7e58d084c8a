"""`dczero tune`: Optuna proposes settings, the runner trains them, and reruns choose among the best."""
