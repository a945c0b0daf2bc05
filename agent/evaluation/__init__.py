"""Whether a model is fit to run the fleet: scenarios in the sandbox, graded by what it did and what it said."""
