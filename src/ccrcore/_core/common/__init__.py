"""Pure Python definitions that every layer uses. A subinterpreter can import them."""
