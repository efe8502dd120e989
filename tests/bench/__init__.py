"""The benchmark behind scripts/bench. docs/benchmarking.md is its manual."""
