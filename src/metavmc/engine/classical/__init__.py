"""Annealing refinement and certified bounds."""
