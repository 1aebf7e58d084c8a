"""Everything around training that touches files, clocks or the terminal."""
