"""`simulate`: episodes of a plant or of the real environment, with failure rates and the cost of sensor faults."""
