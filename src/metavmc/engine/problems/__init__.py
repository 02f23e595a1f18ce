"""Problems as arrays, ensembles and exact solvers."""
