"""The linear system of stochastic reconfiguration."""
