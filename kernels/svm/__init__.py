"""Support vector machines: kernel values, and the dual and primal solvers."""
