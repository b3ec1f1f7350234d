"""Buildings that are steered by setpoints: the rules, the weather and the simulators."""
