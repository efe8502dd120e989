"""penstock-bench, and what scripts/bench shares with it. docs/benchmarking.md is the manual."""
