"""Screening of the primal program down to the rows that OSQP must decide."""
