"""Benchmarks of samesum beside the tools that users would pick instead."""
