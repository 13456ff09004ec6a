"""What several functions and constraints add to a solve.

The solvers know only the squared norm of one function. `view` gives them any general form in that
shape, at the `weights` for which it has the same optimum, and `rounds` drives them. The `aim`
keeps them clear of the constraints. `conflicts`, `kernel_conflicts` and `rays` find problems that
have no optimum.
"""
