"""How an optimum moves when its problem changes: one linear system, and what follows from it."""
