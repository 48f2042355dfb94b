# cython: boundscheck=False, wraparound=False, cdivision=True, initializedcheck=False
# cython: infer_types=True, cpow=True
"""The projected Newton step (Bertsekas, 1982) on the free variables of the dual.

If their Hessian is well conditioned, projected conjugate gradients (Gould, Hribar and Nocedal,
2001) give the step. Otherwise projection onto the box fails, because the step's large entries
cancel each other. Then the damped Hessian is factored once, and solves with that factor alternate
with projections, which is ADMM on the box (Stellato et al., 2020).
"""

from collections.abc import Callable

import cython
from cython.cimports.libc.math import INFINITY, copysign, fabs, sqrt
from cython.cimports.sksvm.solvers.dual.hessian import DampedHessian
from cython.cimports.sksvm.solvers.dual.step import Step, read_entry

from sksvm.kernels import gram

MIN_ENTRY_BYTES = cython.declare(cython.double, gram.MIN_NEWTON_BYTES)
MAX_ENTRY_BYTES = cython.declare(cython.double, gram.MAX_NEWTON_BYTES)

# The damping is adjusted so that conjugate gradients fix about this fraction of the variables.
TARGET_FIXED_FRACTION = cython.declare(cython.double, 0.08)

# Conjugate gradients reduce the residual by the first factor, since the free variables soon change.
# They fix the variables that have left the box after each reduction by the second.
STEP_REDUCTION = cython.declare(cython.double, 0.05)
FIXING_REDUCTION = cython.declare(cython.double, 0.4)
MIN_ITERATION_COUNT = cython.declare(cython.double, 8.0)
# They need about this many iterations, divided by the root of the curvature along the step.
ITERATION_FACTOR = cython.declare(cython.double, 6.0)

# ADMM's penalty in units of the mean gradient over the mean distance to a bound, its relaxation,
# and the reduction of its residual. These reach most of the possible decrease.
PENALTY = cython.declare(cython.double, 0.35)
RELAXATION = cython.declare(cython.double, 1.7)
ADMM_REDUCTION = cython.declare(cython.double, 0.08)
# The reduction that takes a violation of tol to rounding error.
MAX_REDUCTION = cython.declare(cython.double, 3e-12)
MAX_ADMM_ITERATIONS = cython.declare(cython.int, 32)
MAX_FACTORIZATIONS = cython.declare(cython.int, 8)
# Against a unit diagonal, a penalty of this much times the root of the variable count is well
# above the rounding error of a factor in single precision.
MIN_SINGLE_PENALTY = cython.declare(cython.double, 2e-7)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def clip_trial(step: Step, i: cython.int) -> cython.double:
    """Return the point of a variable's interval that is nearest to its trial change."""
    return min(max(step.trial[i], step.min_change[i]), step.max_change[i])


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def get_distance(step: Step, i: cython.int) -> cython.double:
    """Return the distance from a variable to its nearest bound, as a positive number."""
    return max(min(step.max_change[i], -step.min_change[i]), 1e-250)


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def move_beyond_bound(step: Step, i: cython.int) -> cython.void:
    """Make a variable that is on a bound stay there when the step is projected."""
    step.trial[i] += copysign(1e-3 * (step.max_change[i] - step.min_change[i]), step.trial[i])


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def precondition_residual(
    step: Step, weights: cython.p_double, residual: cython.p_double, out: cython.p_double
) -> cython.double:
    """Center the residual, write it times ``weights`` to ``out``, and return their dot product."""
    i: cython.int
    group: cython.int
    norm: cython.double = 0.0
    for group in range(2):
        first, end = step.split * group, step.count if group else step.split
        mean = total = cython.cast(cython.double, 0.0)
        for i in range(first, end if step.equality_count else 0):
            mean, total = mean + weights[i] * residual[i], total + weights[i]
        mean = mean / total if total > 0 else 0.0
        for i in range(first, end):
            residual[i] -= mean
            out[i] = weights[i] * residual[i]
            norm += out[i] * residual[i]
    return norm


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def fix_variables(step: Step, weights: cython.p_double, correction: cython.p_double) -> cython.int:
    """Zero the weights of the variables whose trial is outside the box, and return their count.

    ``correction`` is set to the change that puts them on their bounds and keeps the equalities.
    """
    i: cython.int
    group: cython.int
    fixed_count: cython.int = 0
    for group in range(2):
        first, end = step.split * group, step.count if group else step.split
        excess = total = cython.cast(cython.double, 0.0)
        for i in range(first, end):
            correction[i] = clip_trial(step, i) - step.trial[i] if weights[i] > 0 else 0.0
            if correction[i] != 0:
                weights[i], fixed_count = 0, fixed_count + 1
            excess, total = excess + correction[i], total + weights[i]
        for i in range(first, end if step.equality_count and total > 0 else 0):
            correction[i] -= excess / total * weights[i]
    return fixed_count


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def restore_sums(
    step: Step, normals: cython.p_double, group_count: cython.int, vector: cython.p_double
) -> cython.void:
    """Subtract multiples of the normals from a vector, so that its first groups sum to zero."""
    i: cython.int
    group: cython.int
    for group in range(group_count if step.equality_count else 0):
        first, end = step.split * group, step.count if group else step.split
        total: cython.double = 0.0
        for i in range(first, end):
            total += vector[i]
        for i in range(step.count if first < end else 0):
            vector[i] -= total * normals[group * step.count + i]


@cython.final
@cython.cclass
class NewtonMethod:
    """Computes damped Newton steps.

    ``damping`` is relative: at 1, the mean gradient alone moves a variable to its nearest bound.
    So the added curvature vanishes with the gradient, and the last steps are exact.
    ``iteration_count`` is the number of conjugate gradient iterations that a step is expected to
    need, which selects the method.
    """

    def __init__(self, reserve_bytes: Callable[[float], object]) -> None:
        self.hessian = DampedHessian(reserve_bytes)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def limit_memory(self, max_bytes: cython.double) -> cython.void:
        """Set ``max_count``, the number of variables that a step may have."""
        self.max_bytes = min(max(max_bytes, MAX_ENTRY_BYTES * 256**2), 1e18)
        self.max_count = cython.cast(cython.int, sqrt(self.max_bytes / MIN_ENTRY_BYTES))

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def estimate_cost(self, count: cython.double, row_length: cython.double) -> cython.double:
        """Return the approximate duration of a step and its gradient update, in microseconds."""
        iteration_count = min(
            max(self.iteration_count, MIN_ITERATION_COUNT), self.estimate_iteration_limit(count)
        )
        return 4 + count * (count * (iteration_count * 8e-5 + 1e-3) + row_length * 1e-4)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def estimate_iteration_limit(self, count: cython.double) -> cython.double:
        """Return how many conjugate gradient iterations cost as much as the direct method."""
        return 30 + 0.05 * count

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def compute_step(self, step: Step) -> cython.int:
        """Set ``step.change``, which is zero if the Hessian has negative curvature."""
        i: cython.int
        step.center_gradient()
        self.is_direct = not self.iteration_count < self.estimate_iteration_limit(step.count)
        self.fixed_count = (
            self.minimize_directly(step) if self.is_direct else self.minimize_iteratively(step)
        )
        for i in range(step.count if self.fixed_count < 0 else 0):
            step.trial[i] = 0
        step.project_trial()
        return 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def accept_step(self, step: Step) -> cython.bint:
        """Return whether a step with its ``product`` descends, and adapt the damping."""
        step.evaluate_change(True)
        is_descent: cython.bint = step.slope + step.curvature / 2 < 0
        limit = self.estimate_iteration_limit(step.count)
        if self.fixed_count >= 0 and not self.iteration_count < limit:
            # The curvature along the step estimates the smallest eigenvalue.
            estimate = ITERATION_FACTOR * sqrt(step.squared_norm / max(step.curvature, 1e-300))
            self.iteration_count = estimate if self.is_direct else max(estimate, 2 * limit)
        ratio = self.fixed_count / (step.count + 20.0) / TARGET_FIXED_FRACTION
        factor = 8.0 if not is_descent else 0.3 if ratio < 1 else 1.0 if ratio < 2 else 2.0
        min_damping = 0.1 * PENALTY if self.is_direct and not is_descent else 1e-4
        self.damping = min(max(factor * self.damping, min_damping), 100.0)
        return is_descent

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-2, check=False)
    def minimize_iteratively(self, step: Step) -> cython.int:
        """Set ``step.trial``. Return the number of fixed variables, or -1 on negative curvature."""
        i: cython.int
        count: cython.Py_ssize_t = step.count
        self.hessian.allocate_storage(count, True)
        # The weights are the inverse diagonal, and zero for fixed variables.
        weights = step.scratch
        residual, direction, product = weights + count, weights + 2 * count, weights + 3 * count
        trial, scaled = step.trial, step.change
        mean_slope: cython.double = 0.0
        for i in range(count):
            mean_slope += fabs(step.gradient[i]) / count
        for i in range(count):
            damping = self.damping * mean_slope / get_distance(step, i) + 1e-13 / step.metric[i]
            weights[i] = read_entry(step.rows[i], step.indices[i], step.is_single) + damping
            if not 0 < weights[i] < INFINITY:
                self.iteration_count = INFINITY
                return -1
            trial[i], direction[i], residual[i] = 0, 0, -step.gradient[i]
            weights[i] = 1 / weights[i]
            self.hessian.scales[i] = sqrt(weights[i])
        self.hessian.write_entries(step)
        norm = precondition_residual(step, weights, residual, scaled)
        target, checkpoint = norm * STEP_REDUCTION**2, norm * FIXING_REDUCTION**2
        momentum: cython.double = 0.0
        fixed_count: cython.int = 0
        limit, self.iteration_count = self.estimate_iteration_limit(count), 0
        while norm > target and self.iteration_count < limit:
            for i in range(count):
                direction[i] = scaled[i] + momentum * direction[i]
            curvature = self.hessian.multiply_vector(direction, product)
            self.iteration_count += 1
            if not curvature > 0:
                self.iteration_count = INFINITY
                return -1
            length, previous_norm = norm / curvature, norm
            for i in range(count):
                trial[i] += length * direction[i]
                residual[i] -= length * product[i]
            norm = precondition_residual(step, weights, residual, scaled)
            momentum = norm / previous_norm
            if norm > max(checkpoint, target) and self.iteration_count < limit:
                continue
            new_count = fix_variables(step, weights, scaled)
            if new_count:
                self.hessian.multiply_vector(scaled, product)
                self.iteration_count += 1
                for i in range(count):
                    trial[i] += scaled[i]
                    residual[i] -= product[i]
                fixed_count, momentum = fixed_count + new_count, 0
            norm = precondition_residual(step, weights, residual, scaled)
            checkpoint = norm * FIXING_REDUCTION**2
        for i in range(count):
            if weights[i] == 0:
                move_beyond_bound(step, i)
        return fixed_count

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-2, check=False)
    def minimize_directly(self, step: Step) -> cython.int:
        """Set ``step.trial``. Return 0, or -1 on negative curvature.

        ADMM only approaches the box, and with a large Hessian even a small projection cancels the
        decrease. Then the clipped variables are fixed, and the others are solved for again.
        """
        i: cython.int
        j: cython.int
        attempt: cython.int
        count: cython.Py_ssize_t = step.count
        if not self.choose_penalties(step):
            return -1
        gradient, trial = step.scratch + 4 * count, step.trial
        for i in range(count):
            gradient[i], trial[i] = step.gradient[i], 0
        for attempt in range(MAX_FACTORIZATIONS):
            if not self.hessian.compute_factor(step):
                return -1
            if self.iterate_admm(step, 2 if attempt else MAX_ADMM_ITERATIONS):
                break
            for j in range(count):
                bound = clip_trial(step, j)
                if bound != trial[j] and self.hessian.scales[j] > 0:
                    self.hessian.scales[j], row = 0, step.rows[j]
                    move_beyond_bound(step, j)
                    for i in range(count):
                        gradient[i] += read_entry(row, step.indices[i], step.is_single) * bound
        return 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def iterate_admm(self, step: Step, max_iter: cython.int) -> cython.bint:
        """Advance ``step.trial``, which is the feasible iterate plus its scaled multiplier.

        Return whether the iterate is near enough to the box. A zero scale fixes a variable.
        """
        i: cython.int
        iteration: cython.int
        count: cython.Py_ssize_t = step.count
        penalties, trial = step.scratch, step.trial
        normals, x, gradient = penalties + count, penalties + 3 * count, penalties + 4 * count
        if not self.solve_normals(step, normals):
            return True
        is_clipped: cython.bint = False
        first_residual = residual = infeasibility = slope = cython.cast(cython.double, 0.0)
        for iteration in range(max_iter):
            previous_residual = residual
            for i in range(count if is_clipped else 0):
                # Relaxation would only slow down an unconstrained step.
                trial[i] += (RELAXATION - 1) * x[i]
            for i in range(count):
                x[i] = penalties[i] * (2 * clip_trial(step, i) - trial[i]) - gradient[i]
            self.hessian.solve_system(x)
            for i in range(count):
                x[i] = x[i] if self.hessian.scales[i] > 0 else clip_trial(step, i)
            restore_sums(step, normals, 2, x)
            residual = infeasibility = slope = cython.cast(cython.double, 0.0)
            for i in range(count):
                solution = x[i]
                x[i] -= clip_trial(step, i)
                trial[i] += x[i]
                distance = solution - clip_trial(step, i)
                residual += x[i] * penalties[i] * x[i]
                infeasibility += distance / step.metric[i] * distance
                is_clipped |= self.hessian.scales[i] > 0 and clip_trial(step, i) != trial[i]
                slope += step.gradient[i] * clip_trial(step, i)
            first_residual = first_residual if iteration else residual
            # Inside the box a solve can gain several digits, at a fraction of a step's cost.
            if not (is_clipped or self.hessian.is_single) and iteration:
                rate = residual / previous_residual
                if rate < ADMM_REDUCTION**2 and rate * residual > MAX_REDUCTION**2 * first_residual:
                    continue
            # The infeasibility estimates twice what the projection adds to the objective.
            if residual <= ADMM_REDUCTION**2 * first_residual and infeasibility <= -0.08 * slope:
                return True
        return infeasibility <= -0.4 * slope

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def choose_penalties(self, step: Step) -> cython.int:
        """Set the precision, the penalties and the scales. Return whether those are positive."""
        i: cython.int
        count: cython.Py_ssize_t = step.count
        slope = root = cython.cast(cython.double, 0.0)
        for i in range(count):
            slope += fabs(step.gradient[i]) * sqrt(step.metric[i]) / count
            root += sqrt(get_distance(step, i) / sqrt(step.metric[i])) / count
        min_penalty = MIN_SINGLE_PENALTY * sqrt(count)
        # The factor must resolve the penalty, and the curvature along the last step.
        last_curvature = (ITERATION_FACTOR / self.iteration_count) ** 2
        curvature = min(PENALTY * slope / root**2, 4 * last_curvature)
        is_single: cython.bint = (
            step.is_single or curvature > min_penalty or MAX_ENTRY_BYTES * count**2 > self.max_bytes
        )
        self.hessian.allocate_storage(count, is_single)
        for i in range(count):
            distance = get_distance(step, i) / sqrt(step.metric[i])
            relative = slope * (PENALTY / (root * sqrt(distance)) + self.damping / distance)
            step.scratch[i] = max(relative, min_penalty if is_single else 1e-13) / step.metric[i]
            diagonal = read_entry(step.rows[i], step.indices[i], step.is_single) + step.scratch[i]
            if not 0 < diagonal < INFINITY:
                return 0
            self.hessian.scales[i] = 1 / sqrt(diagonal)
        return 1

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def solve_normals(self, step: Step, normals: cython.p_double) -> cython.bint:
        """Write, for each group, the least-curvature change that adds 1 to the sum of that group.

        That of the second group keeps the sum of the first. Return whether they exist.
        """
        i: cython.int
        group: cython.int
        for group in range(2):
            first, end = step.split * group, step.count if group else step.split
            if step.equality_count and first < end:
                normal = normals + group * step.count
                for i in range(step.count):
                    normal[i] = first <= i < end
                self.hessian.solve_system(normal)
                restore_sums(step, normals, group, normal)
                total: cython.double = 0.0
                for i in range(first, end):
                    total += normal[i]
                if not total > 0:
                    return False
                for i in range(step.count):
                    normal[i] /= total
        return True
