"""Benchmarks of speed (`python -m benchmarks`) and of clicks (`python -m benchmarks.quality`)."""
