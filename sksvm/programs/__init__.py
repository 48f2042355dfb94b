"""The optimisation problems, as cvxpy functions that know nothing of scikit-learn."""
