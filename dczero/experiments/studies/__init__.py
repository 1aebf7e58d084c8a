"""`dczero reproduce`. A study is a list of configs that ships with the code, and a report."""
