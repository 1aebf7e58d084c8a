"""The `dczero` command: one module for each subcommand."""
