"""The output of benchmarks and MD codes, with one module for each tool."""
