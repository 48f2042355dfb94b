# cython: boundscheck=False, wraparound=False, cdivision=True, initializedcheck=False
"""The compiled rounds of the method that `newton` describes and sets up."""

from typing import Any

import cython
import numpy as np
from cython.cimports.libc.math import INFINITY, fabs, sqrt
from cython.cimports.sksvm.solvers.primal.cholesky_cache import CholeskyCache
from cython.cimports.sksvm.solvers.primal.lagrangian import AugmentedLagrangian
from cython.cimports.sksvm.solvers.primal.primal_descent import GramModel
from cython.cimports.sksvm.solvers.primal.reductions import (
    ResidualErrors,
    measure_stationarity,
    write_penalty_measures,
)

from sksvm.aliases import Array
from sksvm.kernels.rows import check_length

# A round ends when the Newton decrement is this small beside the multiplier update.
INEXACTNESS = cython.declare(cython.double, 0.15)
MAX_STEPS_PER_ROUND = cython.declare(cython.int, 30)
MAX_EXACT_STEPS = cython.declare(cython.int, 3)
# An easy round allows a large increase of the penalty parameter; the most is for one step.
MAX_GROWTH = cython.declare(cython.double, 12.0)
MIN_GROWTH = cython.declare(cython.double, 3.0)
# If such a round leaves most of a large infeasibility, and changes the number of support vectors of
# a squared loss by less than this fraction, the classes overlap. The penalty parameter then hardly
# affects the solution.
STABLE_FRACTION = cython.declare(cython.double, 0.03)
STABLE_GROWTH = cython.declare(cython.double, 1e3)
# A large infeasibility, relative to the targets' spread.
MIN_OVERLAP = cython.declare(cython.double, 0.3)
# With more free multipliers for each variable, steps are long without secants; see `proximal`.
MAX_SECANT_RANK = cython.declare(cython.int, 20)
# A Newton step often falls short, as samples leave the quadratic region.
MAX_STEP_LENGTH = cython.declare(cython.double, 2.0)
# Levenberg-Marquardt damping of variables without a ridge, relative to one sample's curvature.
# It adapts to the step length.
SMOOTH_DAMPING = cython.declare(cython.double, 1e-7)
INITIAL_DAMPING = cython.declare(cython.double, 1e-2)
MIN_DAMPING = cython.declare(cython.double, 1e-13)
# With more weights than samples, less than this makes a projected step's Hessian singular. That is
# of use only if no sample changes piece, so that the damping is what limits the step.
MIN_INEXACT_DAMPING = cython.declare(cython.double, 1e-7)
MAX_DAMPING = cython.declare(cython.double, 1e2)


@cython.cclass
class NewtonLoop(AugmentedLagrangian):
    """The rounds of the method of multipliers. A small problem runs without calling Python.

    The others call the methods that a subclass defines.
    """

    #: The number of free multipliers at the latest step.
    free_count = cython.declare(cython.Py_ssize_t, visibility="public")
    #: Whether the latest step ended a round without raising a penalty parameter.
    is_stagnant = cython.declare(cython.bint, visibility="readonly")
    #: Whether the latest step could move every variable that violates stationarity.
    is_complete = cython.declare(cython.bint, visibility="public")
    #: The penalty parameter stays as it is after a round that reduces the infeasibility by this.
    sufficient_decrease = cython.declare(cython.double, visibility="public")
    previous_feasibility: cython.double
    errors: ResidualErrors
    model: GramModel
    damping_scales: cython.double[::1]
    target: cython.double[::1]
    damping: cython.double
    sigma: cython.double
    max_sigma: cython.double
    relative_cost: cython.double
    spread: cython.double
    #: The factor from the squared gradient to its effect on decision values, if that is tested.
    squared_row_norm: cython.double
    step_count: cython.int
    previous_free_count: cython.Py_ssize_t
    is_squared: cython.bint
    exact_count: cython.int
    is_small: cython.bint
    is_smooth: cython.bint
    is_plain: cython.bint
    is_adaptive: cython.bint
    is_round_finished: cython.bint
    can_extrapolate: cython.bint
    is_extrapolating: cython.bint

    def configure_rounds(
        self,
        problem: Any,
        sigma: float,
        max_sigma: float,
        damping_scales: Array,
        is_small: bool,
        is_adaptive: bool,
    ) -> None:
        """Prepare the first round, whose penalty parameter is ``sigma``."""
        self.sigma, self.max_sigma = sigma, max_sigma
        self.errors, self.damping_scales = problem.residual_errors, damping_scales
        check_length(self.damping_scales.shape[0], self.size)
        check_length(self.errors.row_sizes.shape[0], self.loss.size)
        self.is_smooth, self.is_plain = problem.penalty.is_smooth, problem.is_plain
        self.is_small, self.is_adaptive, self.is_round_finished = is_small, is_adaptive, True
        self.damping = SMOOTH_DAMPING if self.is_smooth else INITIAL_DAMPING
        self.relative_cost, self.spread = problem.relative_cost, problem.loss.spread
        self.can_extrapolate = self.is_plain and not problem.loss.output_shape
        self.free_count = self.previous_free_count = self.loss.beta.shape[0]
        self.is_squared = problem.loss.is_squared
        self.squared_row_norm = problem.design.typical_squared_norm if problem.has_dual_coef else 0
        if self.cache is not None:
            design = problem.design
            max_entry = design.row_maxima[0, design.outlier_rows].max(initial=1.0)
            self.factor = CholeskyCache(self.cache, max_entry)
        if is_small:
            check_length(self.cache.rows.parameter_count, self.size)
            self.cache.allocate_gram()
        if is_small and not self.is_smooth:
            arrays, terms = np.empty((self.size + 2, self.size)), problem.penalty.take_terms()
            self.model = GramModel(arrays[2:], arrays[0], arrays[1], terms)

    def solve_system(self) -> None:
        """Set the next step to the Newton step."""
        raise NotImplementedError

    def find_target(self) -> Array:
        """Return a near minimizer of the quadratic model plus a nonsmooth penalty."""
        raise NotImplementedError

    def adapt_factors(self, tol: float) -> bool:
        """Raise the penalty parameters of the rows that need it, and return whether any did."""
        raise NotImplementedError

    def measure_infeasibility(self) -> float:
        """Return the largest residual of a constraint, relative to its size."""
        raise NotImplementedError

    def run_steps(
        self, tol: cython.double, max_count: cython.Py_ssize_t, free_limit: cython.Py_ssize_t
    ) -> tuple[float, int]:
        """Take steps, and return an estimate of the KKT violation and their number.

        They end early if that meets ``tol``, ``is_stagnant``, or ``free_count`` crosses a limit.
        """
        estimate: cython.double = INFINITY
        count: cython.Py_ssize_t = 0
        was_below: cython.bint = self.free_count < free_limit
        with cython.nogil:
            while count < max_count:
                if self.is_round_finished:
                    self.start_round()
                self.take_newton_step()
                estimate, count = self.assess_step(tol), count + 1
                if estimate <= tol or self.is_stagnant:
                    break
                if was_below != (self.free_count < free_limit):
                    break
        return estimate, count

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def start_round(self) -> cython.int:
        """Adopt the multipliers, and smooth the loss around them."""
        if self.cache is not None and self.loss.sigma:
            self.cache.scale_weights(self.sigma / self.loss.sigma)
        if self.is_extrapolating:
            self.extrapolate_direction()
        self.errors.write_errors(self.x, 2.0, self.loss.rounding_errors)
        self.enable_secants(self.needs_secants)
        self.loss.start_round(self.x, self.sigma)
        if self.constraints is not None:
            self.constraints.start_round(self.x, max(self.sigma, self.relative_cost))
        self.step_count = self.exact_count = 0
        self.update_gradient()
        if self.is_extrapolating:
            self.take_step(MAX_STEP_LENGTH, cython.NULL)
        return 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def extrapolate_direction(self) -> cython.int:
        """Aim at the next round's minimizer, supposing that no sample changes piece.

        At the present point, the new round takes most samples out of the quadratic region, and
        Newton's method would need several short steps to bring them back.
        """
        j: cython.Py_ssize_t
        self.loss.predict_next_round(self.sigma)
        for j in range(self.loss.rows.parameter_count):
            self.gradient[j] -= self.loss.gradient[0, j]
        return self.find_direction()

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def update_system(self) -> cython.void:
        j: cython.Py_ssize_t
        # Damping in proportion to sigma would exceed the ridge, and stall the intercept. Several
        # classes need it, since their Hessian is otherwise singular along the mean intercept.
        is_damping_bounded: cython.bint = self.is_plain and self.class_count == 1
        sigma = min(self.sigma, self.relative_cost) if is_damping_bounded else self.sigma
        for j in range(self.size):
            damping: cython.double = self.damping * sigma * self.damping_scales[j]
            self.diagonal[j] = self.terms[0, j] or damping
        if self.cache is not None:
            self.cache.count_changes()
            self.free_count = self.cache.rank

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def find_direction(self) -> cython.int:
        """Set the next step, or its target if the penalty is not smooth."""
        self.update_system()
        if not self.is_smooth:
            if not (self.is_small and self.minimize_model()):
                with cython.gil:
                    self.target = self.find_target()
                    check_length(self.target.shape[0], self.size)
            return 0
        has_factor: cython.bint = False
        if self.cache is not None:
            has_factor = self.factor.update_factor(self.diagonal)
        if has_factor or (self.is_small and self.factor.factorize_matrix(self.diagonal)):
            self.write_cholesky_step()
        else:
            with cython.gil:
                self.solve_system()
        return 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def minimize_model(self) -> cython.int:
        """Set ``target``, for all variables at once. Return 0 instead if that is inaccurate."""
        j: cython.Py_ssize_t
        self.cache.write_hessian(self.diagonal, cython.address(self.model.hessian[0, 0]))
        for j in range(self.size):
            self.model.values[j], self.model.gradient[j] = self.x[j], self.gradient[j]
        self.target = self.model.values
        return self.model.take_step()

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def take_newton_step(self) -> cython.int:
        length: cython.double
        factor: cython.double
        self.is_complete = True
        self.find_direction()
        self.needs_secants = self.free_count < MAX_SECANT_RANK * self.size
        # With few variables, extrapolating from round to round is faster.
        self.needs_secants &= not (self.is_small and self.can_extrapolate)
        # Once nothing is smoothed, plain Newton steps end at the exact solution.
        self.needs_secants &= self.sigma < self.max_sigma or self.constraints is not None
        if self.is_smooth:
            length = self.take_step(MAX_STEP_LENGTH, cython.NULL)
            factor = 0.01 if length == MAX_STEP_LENGTH else 1.0
        else:
            length = self.take_step(1.0, cython.address(self.target[0]))
            factor = 0.1 if length > 0.7 else 1.0 if length > 0.1 else 5.0
            if not self.is_exact:
                factor = max(factor, min(MIN_INEXACT_DAMPING / self.damping, 1.0))
        if self.decrement:
            self.damping = min(max(factor * self.damping, MIN_DAMPING), MAX_DAMPING)
        return 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=True)
    def assess_step(self, tol: cython.double) -> cython.double:
        """Return an estimate of the KKT violation, and end the round if it is solved."""
        penalty = cython.declare(cython.double[3])
        x, dual_gradient = self.x, self.dual_gradient
        self.loss.measure_update(cython.NULL)
        update_norm: cython.double = self.loss.update_norm
        feasibility: cython.double = 2 * self.loss.max_violation
        if self.constraints is not None:
            with cython.gil:
                feasibility = max(feasibility, 2 * self.measure_infeasibility())
            update_norm += self.constraints.update_norm
        write_penalty_measures(self.terms, self.is_smooth, x, dual_gradient, cython.NULL, penalty)
        objective: cython.double = max(penalty[0] + self.loss.multiplier_norm / 2, 1e-300)
        stationarity: cython.double = measure_stationarity(penalty[1], penalty[2], objective)
        # With a large C, the gradient's rounding error shows in that measure only.
        stationarity = min(stationarity, sqrt(self.decrement / objective))
        if not self.is_exact:
            # It leaves out the intercept, whose error shows in the decrement.
            stationarity = max(stationarity, min(self.decrement / objective, 1.0))
            if max(feasibility, stationarity) <= tol:
                # The weights that the multipliers imply differ from x by the gradient.
                stationarity = max(stationarity, sqrt(penalty[1] * self.squared_row_norm))
        estimate: cython.double = max(feasibility, stationarity)

        self.step_count += 1
        self.negligible_decrement = 1e-24 * objective
        self.exact_count += self.is_exact or self.decrement <= self.negligible_decrement
        is_solved: cython.bint = estimate <= tol or self.exact_count >= MAX_EXACT_STEPS
        if feasibility > tol:
            is_solved |= self.is_exact or self.decrement <= INEXACTNESS * update_norm
        is_solved &= self.is_complete or estimate <= tol
        self.is_round_finished = is_solved or self.step_count >= MAX_STEPS_PER_ROUND
        self.is_stagnant = self.is_round_finished
        if self.is_round_finished:
            if self.is_adaptive:
                with cython.gil:
                    self.is_stagnant = not self.adapt_factors(tol / 2)
            self.is_extrapolating = is_solved and feasibility > tol
            self.is_extrapolating &= self.can_extrapolate and not self.needs_secants
            threshold: cython.double = self.sufficient_decrease * self.previous_feasibility
            if is_solved and feasibility > max(tol / 2, threshold) and self.sigma < self.max_sigma:
                self.sigma = min(self.max_sigma, self.sigma * self.choose_growth(feasibility))
                self.is_stagnant = False
            self.previous_feasibility, self.previous_free_count = feasibility, self.free_count
        return estimate

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def choose_growth(self, feasibility: cython.double) -> cython.double:
        """Return the factor on the penalty parameter, after a round that was solved."""
        change: cython.double = fabs(self.free_count - self.previous_free_count)
        is_stable: cython.bint = change < STABLE_FRACTION * self.free_count
        is_stable &= feasibility > max(self.previous_feasibility / 2, MIN_OVERLAP * self.spread)
        if self.is_squared and self.step_count == 1 and is_stable:
            return STABLE_GROWTH
        return max(MIN_GROWTH, MAX_GROWTH / (self.step_count * sqrt(self.step_count)))
