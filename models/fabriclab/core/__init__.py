"""What every model is made of: parameters, units, formulas, results and errors."""
