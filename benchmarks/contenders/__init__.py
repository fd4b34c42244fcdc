"""The jobs of the speed benchmark, one file for each library.

A job is a function of a `Meter` and a workload's settings. It works until the meter stops it.
"""
