"""The search for the weights at which a ridge problem has the real problem's optimum."""
