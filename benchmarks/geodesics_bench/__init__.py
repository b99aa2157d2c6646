"""Reference problems and benchmarks for `geodesics`."""
