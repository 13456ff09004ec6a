"""Newton's method for forms with a joint loss, whose Hessian is known only by its products.

`solver` takes the steps, `system` solves for each on a `low_rank` kernel, and `tangents` makes a
dual point ready for the checker. `features` is for raw columns that the kernel's values hide,
and `separation` names an offset that has no finite optimum.
"""
