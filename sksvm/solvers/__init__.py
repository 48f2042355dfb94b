"""Solvers, which hand OSQP the undecided part of a program. They know nothing of labels."""
